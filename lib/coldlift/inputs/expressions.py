"""Finding the columns that a user's SQL expressions refer to, by pattern matching on their text."""

import re
from collections.abc import Iterable

_STRING_LITERAL_PATTERN = re.compile(r"'[^']*'|\"[^\"]*\"")
_CLAUSE_SEPARATOR_PATTERN = re.compile(r"(?i)\b(?:and|or|when|then|else)\b")
_STRING_OPERATION_PATTERN = re.compile(
    r"(?i)'#'|\b([ri]?like|regexp)\b"
    r"|\b(\w*(to_timestamp|to_date|to_number|unix_timestamp|regexp|split|substr)\w*"
    r"|replace|translate|left|right|contains|find_in_set|instr|locate|from_csv)\s*\("
)


def find_referenced_columns(columns: Iterable[str], expressions: Iterable[str]) -> list[str]:
    sql = " ".join(expressions)
    return [name for name in columns if re.search(rf"(?i)(?<!\w){re.escape(name)}(?!\w)", sql)]


def find_castable_columns(columns: Iterable[str], expressions: list[str]) -> list[str]:
    """Return the `columns` that `expressions` refer to, except those that any clause uses as a string.

    A clause does so if it has a string operation, or a string literal that contains a comma.
    """
    referenced_columns = find_referenced_columns(columns, expressions)
    masked_expressions = (
        _STRING_LITERAL_PATTERN.sub(lambda literal: "'#'" if "," in literal[0] else "''", expression)
        for expression in expressions
    )
    clauses = (clause for sql in masked_expressions for clause in _CLAUSE_SEPARATOR_PATTERN.split(sql))
    string_clauses = filter(_STRING_OPERATION_PATTERN.search, clauses)
    string_columns = find_referenced_columns(referenced_columns, string_clauses)
    return [name for name in referenced_columns if name not in string_columns]
