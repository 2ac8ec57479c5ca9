"""What runs on the host for every back end: compiling, threads, small data structures, files."""
