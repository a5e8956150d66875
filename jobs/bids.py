"""The spark-submit entry point for `coldlift bids`."""

import sys

from coldlift.cli import main

if __name__ == "__main__":
    main(["bids", *sys.argv[1:]])
