"""``python -m gpuclust``."""

from gpuclust.cli.main import main

if __name__ == "__main__":
    main()
