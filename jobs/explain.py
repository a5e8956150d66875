"""The spark-submit entry point for `coldlift explain`."""

import sys

from coldlift.cli import main

if __name__ == "__main__":
    main(["explain", *sys.argv[1:]])
