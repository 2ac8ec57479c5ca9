"""The command line. `main` declares it, and imports the rest only once a command runs."""
