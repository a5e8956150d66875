"""The spark-submit entry point for `coldlift init`."""

import sys

from coldlift.cli import main

if __name__ == "__main__":
    main(["init", *sys.argv[1:]])
