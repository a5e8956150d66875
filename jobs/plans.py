"""The spark-submit entry point for `coldlift plans`."""

import sys

from coldlift.cli import main

if __name__ == "__main__":
    main(["plans", *sys.argv[1:]])
