"""The spark-submit entry point for `coldlift potentials`."""

import sys

from coldlift.cli import main

if __name__ == "__main__":
    main(["potentials", *sys.argv[1:]])
