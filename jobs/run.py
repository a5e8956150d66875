"""The spark-submit entry point for `coldlift run`."""

import sys

from coldlift.cli import main

if __name__ == "__main__":
    main(["run", *sys.argv[1:]])
