"""Detecting whether the warehouse directory and an input's path share files."""

import posixpath
import re
from fnmatch import fnmatchcase
from math import prod
from pathlib import Path
from urllib.parse import unquote

from coldlift.config.secrets import redact_uri

_SCHEME_ALIASES = {"s3a": "s3", "s3n": "s3", "abfss": "abfs", "wasbs": "wasb"}
_GLOB_GROUP_PATTERN = re.compile(r"\{([^{}]*)\}")
_MAX_EXPANSIONS = 1000  # above this, each `{a,b}` group is treated as `*`


def is_overlapping(directory: str, input_path: str) -> bool:
    """Whether `input_path`, which may be a Hadoop glob, is `directory`, is inside it, or contains it."""
    if match := _GLOB_GROUP_PATTERN.search(input_path):
        if prod(group.count(",") + 1 for group in _GLOB_GROUP_PATTERN.findall(input_path)) > _MAX_EXPANSIONS:
            return is_overlapping(directory, _GLOB_GROUP_PATTERN.sub("*", input_path))
        prefix, suffix = input_path[: match.start()], input_path[match.end() :]
        return any(is_overlapping(directory, prefix + choice + suffix) for choice in match[1].split(","))
    pairs = zip(_split_location(directory), _split_location(input_path), strict=False)
    return all(name == pattern or fnmatchcase(name, pattern) for name, pattern in pairs)


def _split_location(location: str) -> list[str]:
    """Return the scheme and the path segments of `location`, with symbolic links resolved."""
    scheme, separator, path = location.partition(":/")
    if not separator or scheme == "file":
        return ["file", *Path(f"/{unquote(path).lstrip('/')}" if separator else location).resolve().parts]
    if not scheme.startswith(("abfs", "wasb")):  # for Azure, the URI's login is the container
        path = redact_uri(location).partition(":/")[2]
    return [_SCHEME_ALIASES.get(scheme, scheme), *filter(None, posixpath.normpath(path).split("/"))]
