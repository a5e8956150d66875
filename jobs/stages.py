"""The spark-submit entry point for `coldlift stages`."""

import sys

from coldlift.cli import main

if __name__ == "__main__":
    main(["stages", *sys.argv[1:]])
