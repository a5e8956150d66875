"""The spark-submit entry point for `coldlift report`."""

import sys

from coldlift.cli import main

if __name__ == "__main__":
    main(["report", *sys.argv[1:]])
