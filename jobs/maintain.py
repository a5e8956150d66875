"""The spark-submit entry point for `coldlift maintain`."""

import sys

from coldlift.cli import main

if __name__ == "__main__":
    main(["maintain", *sys.argv[1:]])
