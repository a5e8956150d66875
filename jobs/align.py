"""The spark-submit entry point for `coldlift align`."""

import sys

from coldlift.cli import main

if __name__ == "__main__":
    main(["align", *sys.argv[1:]])
