"""Loading the config file, applying overrides, and reporting invalid keys."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, cast

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from coldlift.config.base import escape_control_characters
from coldlift.config.blend import MAX_PLANS, PlanOverride
from coldlift.config.settings import Config
from coldlift.config.strict_yaml import MAX_YAML_BYTES, YAML_NULL_LITERALS, format_key, parse_yaml
from coldlift.errors import ConfigError
from coldlift.schemas.fields import JsonObject

_MAX_VALUE_LENGTH = 100
# A list, a mapping or a quoted string. Any other override value is literal text.
_YAML_VALUE_PATTERN = re.compile(r"""(?s)\[.*\]|\{.*\}|"([^"\\]|\\.)*"|'([^']|'')*'""")


def load(file: str | Path, overrides: Iterable[str] = ()) -> Config:
    """Read and validate a config file.

    Args:
        file: A YAML file. Relative paths in it are resolved against its directory.
        overrides: Assignments such as "stages.days=2", which are applied in order.

    Returns:
        The immutable config, with a default for each omitted key.

    Raises:
        ColdliftError: `file` cannot be read, or a key or a value is invalid. The message names the key.
    """
    path = Path(file)
    try:
        with path.open("rb") as stream:
            settings = parse_yaml(stream.read(MAX_YAML_BYTES + 1), str(path))
    except OSError as error:
        raise ConfigError(f"Cannot read the config {path}: {error.strerror}.") from None
    if not isinstance(settings, dict):
        raise ConfigError(f"{path} must hold keys, at least warehouse and inputs.")
    return validate_config(settings, overrides, path.parent, str(path))


def validate_config(settings: JsonObject, overrides: Iterable[str], directory: Path, origin: str) -> Config:
    """Apply `overrides` to `settings` in place, and return them as a `Config`.

    Relative paths are resolved against `directory`. `origin` names the settings in an error message.
    """
    for override in overrides:
        _apply_override(settings, override)
    try:
        return Config.model_validate(settings, context={"base_directory": directory})
    except ValidationError as error:
        raise ConfigError(f"{origin} is not a valid config:{_format_validation_errors(error)}") from None


def parse_plan_overrides(assignments: Iterable[str]) -> dict[str, PlanOverride]:
    """Return the overrides by plan name, from `assignments` such as `ads.bias=0.05`."""
    settings: dict[str, dict[str, str]] = {}
    for assignment in assignments:
        key, _, value = assignment.partition("=")
        plan, dot, name = key.strip().rpartition(".")
        if not (dot and value.strip()):
            raise ConfigError(f"--change {assignment} needs a plan, a key and a value, as in ads.bias=0.05.")
        settings.setdefault(plan, {})[name] = value.strip()
    if len(settings) > MAX_PLANS // 2:
        raise ConfigError(f"A what-if changes at most {MAX_PLANS // 2} plans.")
    try:
        return TypeAdapter(dict[str, PlanOverride]).validate_python(settings)
    except ValidationError as error:
        raise ConfigError(f"--change is not valid:{_format_validation_errors(error)}") from None


def _apply_override(settings: JsonObject, override: str) -> None:
    """Set one `KEY=VALUE`. An error never echoes the override, which may contain a credential."""
    key, equals, value = (part.strip() for part in override.partition("="))
    if not (equals and re.fullmatch(r"[\w .-]+", key)):
        raise ConfigError("Each --set needs a key and a value, as in --set stages.days=2.")
    path, parent = tuple(key.split(".")), cast(Any, settings)
    origin = f"--set {format_key(path)}"
    if not value:
        raise ConfigError(f"{origin} has no value. Give one, or write null.")
    is_yaml = value in YAML_NULL_LITERALS or _YAML_VALUE_PATTERN.fullmatch(value)
    parsed = parse_yaml(value, origin, path) if is_yaml else value
    for depth, name in enumerate(path, start=1):
        index: str | int = name
        if isinstance(parent, list):
            if not (name.isdecimal() and int(name) < len(parent)):
                raise ConfigError(f"{origin}: {name} is not an index into a list of {len(parent)}, from 0.")
            index = int(name)
        elif not isinstance(parent.get(name), dict | list):
            parent[name] = {}
        if depth == len(path):
            parent[index] = parsed
        parent = parent[index]


def _format_validation_errors(error: ValidationError) -> str:
    return "".join(f"\n  {_format_error_details(details)}" for details in error.errors())


def _format_error_details(details: ErrorDetails) -> str:
    path = tuple(part for part in details["loc"] if not str(part).startswith("<"))
    key = escape_control_characters(format_key(path)) if path else ""
    if details["type"] == "extra_forbidden":
        return f"{key}: unknown key"
    if details["type"] == "missing":
        return f"{key}: required"
    if details["type"] == "model_type":
        return f"{key}: must hold keys and their values"
    message = details["msg"].removeprefix("Value error, ")
    value = repr(details["input"])
    if not ("options" in path or re.search("[{@]|:/", value)):  # a mapping or a URI may contain a credential
        message += f" (got {value[:_MAX_VALUE_LENGTH]})"
    return f"{key}: {message}" if key else message
