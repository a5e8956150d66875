"""The spark-submit entry point for `coldlift forget`."""

import sys

from coldlift.cli import main

if __name__ == "__main__":
    main(["forget", *sys.argv[1:]])
