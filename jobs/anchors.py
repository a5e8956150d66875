"""The spark-submit entry point for `coldlift anchors`."""

import sys

from coldlift.cli import main

if __name__ == "__main__":
    main(["anchors", *sys.argv[1:]])
