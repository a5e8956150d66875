"""The spark-submit entry point for `coldlift score`."""

import sys

from coldlift.cli import main

if __name__ == "__main__":
    main(["score", *sys.argv[1:]])
