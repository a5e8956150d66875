"""The spark-submit entry point for `coldlift ingest`."""

import sys

from coldlift.cli import main

if __name__ == "__main__":
    main(["ingest", *sys.argv[1:]])
