"""The spark-submit entry point for `coldlift check`."""

import sys

from coldlift.cli import main

if __name__ == "__main__":
    main(["check", *sys.argv[1:]])
