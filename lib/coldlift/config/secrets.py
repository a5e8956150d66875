"""Redacting the credentials in URIs and reader options from messages, logs and stored settings."""

import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import unquote

_REDACTION_MASK = "***"
_MIN_SECRET_LENGTH = 6  # masking a short value such as "true" would corrupt unrelated text
_LOCATION_KEYS = ("warehouse", "path", "uri")
# Any other reader option may be a credential.
_PUBLIC_OPTIONS = {"sep", "delimiter", "header", "quote", "escape", "encoding", "multiline", "comment"}
_URI_PARTS_PATTERN = re.compile(r"(?s)(?P<login>[^?;]*@)?(?P<address>[^@?#;]*)(?P<query>[^@]*)")


def redact_uri(location: str) -> str:
    """Return `location` without its login and query. `urlsplit` misparses a password with `/` or `#`."""
    scheme, separator, remainder = location.partition("://")
    if not separator:
        return location
    parts = _URI_PARTS_PATTERN.fullmatch(remainder)
    return f"{scheme}://{parts['address'] if parts else _REDACTION_MASK}"


def redact_message(message: str, known_secrets: Iterable[str] = ()) -> str:
    """Return `message` with `known_secrets` masked, and with each URI redacted."""
    for secret in sorted(known_secrets, key=len, reverse=True):
        message = message.replace(secret, _REDACTION_MASK)
    return re.sub(r"[\w+]+://[^\s'\"]+", lambda uri: redact_uri(uri[0]), message)


def redact_settings(settings: Any, key: str = "") -> Any:
    """Return the JSON value `settings` with credentials removed. `key` is its key in the parent mapping."""
    if isinstance(settings, dict) and key == "options":
        return settings | {name: _REDACTION_MASK for name in settings if name.lower() not in _PUBLIC_OPTIONS}
    if isinstance(settings, dict):
        return {name: redact_settings(value, name) for name, value in settings.items()}
    return redact_uri(settings) if isinstance(settings, str) and key in _LOCATION_KEYS else settings


def extract_secrets(settings: Any) -> set[str]:
    """Return the values that `redact_settings` removes, both as written and URL-decoded."""
    fragments = list(_iter_secret_fragments(settings, redact_settings(settings)))
    return {secret for secret in (*fragments, *map(unquote, fragments)) if len(secret) >= _MIN_SECRET_LENGTH}


def _iter_secret_fragments(original_value: Any, redacted_value: Any) -> Iterator[str]:
    if isinstance(original_value, dict):
        for name in original_value:
            yield from _iter_secret_fragments(original_value[name], redacted_value[name])
    elif redacted_value == _REDACTION_MASK:
        yield original_value
    elif original_value != redacted_value:
        login = original_value.partition("://")[2].rpartition("@")[0]
        yield login.partition(":")[2]
        yield from re.findall(r"[?&;]\w+=([^&;#]+)", original_value)
