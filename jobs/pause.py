"""The spark-submit entry point for `coldlift pause`."""

import sys

from coldlift.cli import main

if __name__ == "__main__":
    main(["pause", *sys.argv[1:]])
