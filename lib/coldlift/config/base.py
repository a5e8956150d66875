"""The base class and field types of config sections, and escaping for names that users supply."""

import os
import re
from datetime import date
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo

SQLITE_URI_PREFIX = "sqlite:///"
CATALOG_NAME_PATTERN = r"^[\w-]+(\.[\w-]+){0,2}$"
_CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class ConfigSection(BaseModel):
    """An immutable section that rejects unknown keys, NaN and infinity."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def quote_identifier(*parts: str) -> str:
    """Return `parts` as one dotted Spark SQL identifier, with each part in backticks."""
    return ".".join(f"`{part.replace('`', '``')}`" for part in parts)


def replace_unprintable(text: str) -> str:
    """Return `text` with a space for each unprintable character, such as a line feed or a terminal escape."""
    return "".join(character if character.isprintable() else " " for character in text)


def escape_control_characters(text: str) -> str:
    """Return `text` with each control or bidirectional override character escaped. Line feeds stay."""
    return _CONTROL_CHARACTER_PATTERN.sub(lambda match: ascii(match[0])[1:-1], text)


def _require_non_blank(condition: str) -> str:
    if not condition.strip():
        raise ValueError("must not be blank; give a condition, or remove the key")
    return condition


def _resolve_location(location: str, info: ValidationInfo) -> str:
    if ":/" in location:
        return location
    directory = (info.context or {}).get("base_directory", Path.cwd())
    return str((directory / os.path.expanduser(location)).resolve())  # noqa: PTH111 (Path raises on ~typo)


def _resolve_tracking_uri(uri: str, info: ValidationInfo) -> str:
    if not uri.startswith(SQLITE_URI_PREFIX):
        return uri
    return SQLITE_URI_PREFIX + _resolve_location(uri.removeprefix(SQLITE_URI_PREFIX), info)


# A URI, or a path that is resolved against the config file's directory.
type Location = Annotated[
    str,
    Field(min_length=1),
    BeforeValidator(lambda value: str(value) if isinstance(value, Path) else value),
    AfterValidator(_resolve_location),
]
type TrackingUri = Annotated[str, AfterValidator(_resolve_tracking_uri)]
# A blank condition, as from an unset shell variable, would match every row.
type SqlCondition = Annotated[str, AfterValidator(_require_non_blank)]
# Pydantic would read a number as a Unix timestamp.
type IsoDate = Annotated[date, BeforeValidator(lambda value: date.fromisoformat(str(value)))]
type PositiveCount = Annotated[int, Field(gt=0, le=10**9)]
type DayCount = Annotated[int, Field(gt=0, le=3650)]
type CatalogName = Annotated[str, Field(pattern=CATALOG_NAME_PATTERN)]
type Share = Annotated[float, Field(ge=0, le=1)]
