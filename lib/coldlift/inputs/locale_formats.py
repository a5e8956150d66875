"""Parsing numbers and dates in locale formats, such as `1.234,5` and `31/01/24`, without Spark.

A locale format is one of `DECIMAL_SEPARATORS` or one of `DATE_ORDERS`.
"""

import re
import unicodedata
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from coldlift.errors import DataError

DECIMAL_SEPARATORS, DATE_ORDERS = (".", ","), ("dmy", "mdy", "ymd")

_MAX_AMBIGUOUS_SHARE = 0.01
_NUMBER_TEMPLATE = r"(?i)[+-]?(?=[.,]?\d)(\d*|[1-9]\d{0,2}(GROUP\d{2,3})*GROUP\d{3})(DECIMAL\d+)?(e[+-]?\d+)?"
_NUMBER_PATTERNS = {
    decimal: re.compile(_NUMBER_TEMPLATE.replace("DECIMAL", f"[{decimal}]").replace("GROUP", f"[{group}' ]"))
    for decimal, group in (DECIMAL_SEPARATORS, reversed(DECIMAL_SEPARATORS))
}
_DATETIME_PATTERN = re.compile(
    r"(\w+)[-/., ]+(\w+)[-/., ]+(\d+)\.?(?:[,T ]+(\d\d?)(:[\d:.]+) ?([ap]m)?(.*))?", re.I
)
_MONTH_NAME_FORMATS = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%b %d %y")


class FormatGroup(NamedTuple):
    """The values of a column that match the same locale formats."""

    matching_formats: Sequence[str]
    is_ambiguous: bool  # whether those formats give different results
    example: str
    row_count: int


def parse_locale_value(text: str) -> dict[str, str]:
    """Return `text` in a form that Spark can cast, for each locale format that it matches."""
    text = unicodedata.normalize("NFKC", text).strip().replace("\u2212", "-").replace("\u2019", "'")
    numbers = {
        separator: re.sub(rf"[^\deE+{separator}-]", "", text).replace(",", ".")
        for separator, pattern in _NUMBER_PATTERNS.items()
        if pattern.fullmatch(text)
    }
    return numbers or _parse_locale_datetime(text)


def normalize_locale_value(text: str | None, locale_formats: Collection[str]) -> str | None:
    """Return `text` parsed with `locale_formats`: unchanged if none matches, and None if they disagree."""
    results = {value for name, value in parse_locale_value(text or "").items() if name in locale_formats}
    return None if len(results) > 1 else next(iter(results), text)


def infer_locale_formats(
    candidates: Sequence[str], format_groups: Sequence[FormatGroup], row_count: int, column_label: str
) -> Sequence[str]:
    """Return those of `candidates` (`DECIMAL_SEPARATORS` or `DATE_ORDERS`) to parse a column with.

    If the column's values do not determine one format, all are returned, so ambiguous values become null.
    Raises `DataError` if those are at least `_MAX_AMBIGUOUS_SHARE` of `row_count`.
    """
    groups = [group for group in format_groups if set(group.matching_formats) & set(candidates)]
    if not (ambiguous_groups := [group for group in groups if group.is_ambiguous]):
        return candidates
    common_formats = [name for name in candidates if all(name in group.matching_formats for group in groups)]
    if len(common_formats) == 1:
        return common_formats
    if sum(group.row_count for group in ambiguous_groups) < _MAX_AMBIGUOUS_SHARE * row_count:
        return candidates
    example = min(group.example for group in ambiguous_groups)
    results = parse_locale_value(example)
    settings = " or ".join(f"`date_order: {order}`" for order in results)
    if candidates == DECIMAL_SEPARATORS:
        settings = "`decimal: ','` or `decimal: '.'`"
    raise DataError(
        f"{column_label} has {example!r}, which could be {' or '.join(dict.fromkeys(results.values()))}. "
        f"Its other values do not determine the format. Give that input {settings}."
    )


def _parse_locale_datetime(text: str) -> dict[str, str]:
    if not (match := _DATETIME_PATTERN.fullmatch(text)):
        return {}
    date_parts, (hour, minutes, meridiem, zone) = match.groups()[:3], match.groups()[3:]
    if meridiem:
        hour = str(int(hour) % 12 + 12 * (meridiem.lower() == "pm"))
    time_text = f" {hour}{minutes}{zone}" if hour else ""
    patterns: dict[str, tuple[str, ...]]
    if not "".join(date_parts).isdigit():
        patterns = dict.fromkeys(DATE_ORDERS, _MONTH_NAME_FORMATS)
    elif len(date_parts[0]) == 4:
        patterns = dict.fromkeys(DATE_ORDERS, ("%Y %m %d",))
    else:
        patterns = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y"), "ymd": ("%y %m %d",)}
    results = {}
    for order in DATE_ORDERS:
        for pattern in patterns[order]:
            with suppress(ValueError):
                results[order] = f"{datetime.strptime(' '.join(date_parts), pattern):%F}{time_text}"
    return results
