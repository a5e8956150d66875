"""The spark-submit entry point for `coldlift resume`."""

import sys

from coldlift.cli import main

if __name__ == "__main__":
    main(["resume", *sys.argv[1:]])
