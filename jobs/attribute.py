"""The spark-submit entry point for `coldlift attribute`."""

import sys

from coldlift.cli import main

if __name__ == "__main__":
    main(["attribute", *sys.argv[1:]])
