"""Run densefeed from a clone: `python run.py --help`."""

from densefeed.cli import main

if __name__ == "__main__":
    main()
