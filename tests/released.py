"""The warehouse fixtures of released versions. `formats/generate.py` describes their contents."""

import tarfile
from pathlib import Path

from coldlift.config import load


def extract_warehouse(format_version, directory):
    """Extract the fixture of `format_version` into `directory`, and return its config."""
    with tarfile.open(Path(__file__).with_name("formats") / f"{format_version}.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return load(directory / "coldlift.yaml")
