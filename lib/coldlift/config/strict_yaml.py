"""YAML without implicit types: every scalar is a string or null, and the config schema converts it.

An error gives a position and a key, and never quotes the document, which may contain credentials.
"""

import re
from itertools import count
from typing import Any

import yaml

from coldlift.errors import ConfigError
from coldlift.schemas.fields import JsonObject

MAX_YAML_BYTES, MAX_YAML_DEPTH, MAX_YAML_NODES = 256 * 1024, 16, 20_000
YAML_NULL_LITERALS = ("null", "Null", "NULL", "~")

_DEFAULT_TAGS = tuple(f"tag:yaml.org,2002:{name}" for name in ("str", "seq", "map"))
_QUOTING_ADVICE = "Quote a value that starts with a symbol, or that contains ': ' or ' #'."

type KeyPath = tuple[str | int, ...]


def parse_yaml(document: str | bytes, origin: str, key_path: KeyPath = ()) -> Any:
    """Return `document` as dicts, lists, strings and None. `key_path` is its position in the config.

    Raises `ConfigError`, prefixed with `origin`, for invalid syntax, a tag, a blank value, a duplicate key,
    or a document that exceeds `MAX_YAML_BYTES`, `MAX_YAML_DEPTH` or, with aliases expanded, `MAX_YAML_NODES`.
    """
    if len(document) > MAX_YAML_BYTES:
        raise ConfigError(f"{origin} is larger than {MAX_YAML_BYTES // 1024} KiB, the limit for a config.")
    try:
        root = yaml.compose(document, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        problem = re.sub(r""",? (but (found|got) )?['"].*['"]""", "", str(error.problem))
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(f"{origin}{line} is not valid YAML: {problem}. {_QUOTING_ADVICE}") from None
    except yaml.YAMLError:
        raise ConfigError(f"{origin} is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise ConfigError(f"{origin} is nested more than {MAX_YAML_DEPTH} levels deep.") from None
    node_counter = count(1)

    def create_error(node: yaml.Node, path: KeyPath, problem: str) -> ConfigError:
        return ConfigError(f"{origin}, line {node.start_mark.line + 1}: {format_key(path)} {problem}")

    def convert_node(node: yaml.Node, path: KeyPath) -> Any:
        if len(path) > MAX_YAML_DEPTH:
            raise create_error(node, path[:2], f"is nested more than {MAX_YAML_DEPTH} levels deep.")
        if next(node_counter) > MAX_YAML_NODES:
            raise create_error(node, path[:1], f"expands the config beyond {MAX_YAML_NODES:,} values.")
        if node.tag not in _DEFAULT_TAGS:
            raise create_error(node, path, f"has a YAML tag, which is not allowed. {_QUOTING_ADVICE}")
        if isinstance(node, yaml.SequenceNode):
            return [convert_node(child, (*path, index)) for index, child in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return convert_mapping(node, path)
        assert isinstance(node, yaml.ScalarNode)
        if node.style is None and not node.value:
            raise create_error(node, path, "has no value. Give one, write null, or remove the key.")
        return None if node.style is None and node.value in YAML_NULL_LITERALS else node.value

    def convert_mapping(node: yaml.MappingNode, path: KeyPath) -> JsonObject:
        mapping: JsonObject = {}
        for key, child in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise create_error(key, path, f"has a key that is not a name. {_QUOTING_ADVICE}")
            if key.value in mapping:
                raise create_error(key, (*path, key.value), "appears twice.")
            mapping[key.value] = convert_node(child, (*path, key.value))
        bases = mapping.pop("<<", [])  # YAML's merge key: a mapping, or a list in which the first wins
        for base in bases if isinstance(bases, list) else [bases]:
            if not isinstance(base, dict):
                raise create_error(node, path, "merges a value that is not a mapping.")
            mapping = base | mapping
        return mapping

    return None if root is None else convert_node(root, key_path)


def format_key(path: KeyPath) -> str:
    """Return `path` with dots. It ends at `options`, where a mistyped password may be parsed as a key."""
    end = path.index("options") + 1 if "options" in path else len(path)
    return ".".join(map(str, path[:end])) or "the config"
