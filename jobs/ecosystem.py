"""The spark-submit entry point for `coldlift ecosystem`."""

import sys

from coldlift.cli import main

if __name__ == "__main__":
    main(["ecosystem", *sys.argv[1:]])
