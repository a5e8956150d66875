"""The spark-submit entry point for `coldlift pace`."""

import sys

from coldlift.cli import main

if __name__ == "__main__":
    main(["pace", *sys.argv[1:]])
