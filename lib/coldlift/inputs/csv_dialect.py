"""Detecting a CSV file's separator and header line, by searching for the column names that are expected."""

import csv
import re
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from coldlift.config.inputs import InputSource, normalize_column_name

MAX_HEADER_SEARCH_LINES = 20
SENTINEL_SEPARATOR = "\x01"  # a character that does not occur in real data

_CANDIDATE_SEPARATORS = (",", ";", "\t", "|", "::")


class CsvDialect(NamedTuple):
    separator: str
    header_rows: list[list[str]]  # the cells of each line up to and including the header
    line_terminator: str

    @property
    def column_names(self) -> tuple[str, ...]:
        """The header's names, with Spark's default name for an unnamed column."""
        header = self.header_rows[-1] if self.header_rows else []
        return tuple(name or f"_c{index}" for index, name in enumerate(header))

    @property
    def unnamed_columns(self) -> set[str]:
        return {*self.column_names} - {*self.header_rows[-1]} if self.header_rows else set()

    @property
    def has_standard_header(self) -> bool:
        """Whether Spark's own `header` option can parse and validate the header."""
        return len(self.header_rows) <= 1 and len(self.unnamed_columns) <= 1


def detect_dialect(lines: Sequence[str], source: InputSource) -> CsvDialect:
    """Return the dialect in which one of a file's first `lines` has the most names that `source` expects.

    If no line has any, the header is the first line, and the separator is the one that gives the most cells.
    """
    terminator = "\r" if lines and "\r" in lines[0].rstrip("\r") else "\n"  # classic Mac OS uses "\r"
    lines = [line for chunk in lines for line in chunk.split(terminator) if line][:MAX_HEADER_SEARCH_LINES]
    options = {key.lower(): value for key, value in source.options.items()}
    separator_option = options.get("sep") or options.get("delimiter")
    separators = (separator_option.replace("\\t", "\t"),) if separator_option else _CANDIDATE_SEPARATORS
    expected_names, min_match_count = _collect_expected_columns(source), min(len(source.REQUIRED) or 2, 2)

    def score_candidate(candidate: tuple[int, str]) -> tuple[int, ...]:
        index, separator = candidate
        if source.names:
            return -index, sum(len(_split_csv_line(line, separator)) == len(source.names) for line in lines)
        cells = _split_csv_line(lines[index], separator)
        match_count = len(expected_names.intersection(map(normalize_column_name, cells)))
        is_possible_header = index == 0 or ("header" not in options and match_count >= min_match_count)
        return is_possible_header, match_count, -index, len(cells)

    candidates = product(range(len(lines)), separators)
    header_index, separator = max(candidates, key=score_candidate, default=(0, separators[0]))
    header_lines = [] if source.names else lines[: header_index + 1]
    return CsvDialect(separator, [_split_csv_line(line, separator) for line in header_lines], terminator)


def _collect_expected_columns(source: InputSource) -> set[str]:
    sql = re.sub(r"'[^']*'", "", " ".join([*source.columns.values(), source.where or ""]))
    identifiers = (name.strip("`") for name in re.findall(r"`[^`]+`|\w+", sql))
    names = (*source.REQUIRED, *source.OPTIONAL, *source.features, *source.columns.values(), *identifiers)
    return {normalize_column_name(name) for name in names if not name.isdigit()}


def _split_csv_line(line: str, separator: str) -> list[str]:
    """Return the cells of `line`. `csv` takes only a one-character delimiter, hence the sentinel."""
    line = line.lstrip("\ufeff").replace(separator, SENTINEL_SEPARATOR)[: csv.field_size_limit()]
    reader = csv.reader([" ".join(line.splitlines())], delimiter=SENTINEL_SEPARATOR, skipinitialspace=True)
    return [cell.replace(SENTINEL_SEPARATOR, separator).strip() for cell in next(reader)]
