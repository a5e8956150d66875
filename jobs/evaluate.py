"""The spark-submit entry point for `coldlift evaluate`."""

import sys

from coldlift.cli import main

if __name__ == "__main__":
    main(["evaluate", *sys.argv[1:]])
