"""The spark-submit entry point for `coldlift publish`."""

import sys

from coldlift.cli import main

if __name__ == "__main__":
    main(["publish", *sys.argv[1:]])
