"""The spark-submit entry point for `coldlift train`."""

import sys

from coldlift.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
