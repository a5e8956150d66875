"""The spark-submit entry point for `coldlift lift`."""

import sys

from coldlift.cli import main

if __name__ == "__main__":
    main(["lift", *sys.argv[1:]])
