"""Mapping the source columns of an input to target columns, each by a name or a SQL expression."""

import re
from collections.abc import Iterable, Mapping
from enum import Enum, auto
from typing import NamedTuple

from pyspark.errors import AnalysisException, ParseException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from coldlift.config.base import quote_identifier
from coldlift.config.inputs import CORRUPT_RECORD_COLUMN, INTERNAL_COLUMNS, InputSource, normalize_column_name
from coldlift.errors import ConfigError, DataError
from coldlift.inputs.expressions import find_castable_columns, find_referenced_columns
from coldlift.inputs.locale_columns import normalize_locale_columns

_VALUE_PATTERNS = {
    "non_blank": r"\S",
    "number": r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$",
    "integer": r"^[+-]?\d+$",
    "numeric_id": r"^(0\d+|\d{19,})$",  # a cast would lose its leading zero or its last digits
    "boolean": "(?i)^(true|false)$",
}


class TypeInference(Enum):
    """Which string columns of a CSV or JSON input are cast to numbers or booleans for an expression."""

    NONE = auto()  # none, because ids are opaque
    STRICT = auto()  # those in which every value can be cast without loss
    LENIENT = auto()  # also those in which most values can; any other value becomes null


class ColumnMapping(NamedTuple):
    config_key: str  # for error messages
    expression: str
    type_inference: TypeInference


class ColumnMapper:
    """Evaluates expressions on the `rows` of the input at `config_key`. `label_columns` are never cast."""

    def __init__(
        self, config_key: str, rows: DataFrame, source: InputSource, label_columns: Iterable[str] = ()
    ) -> None:
        self._config_key, self._rows, self._source = config_key, rows, source
        self._label_columns = {name.strip().strip("`").lower() for name in label_columns}
        self._names = [name for name in rows.columns if name not in INTERNAL_COLUMNS]
        self._names_by_lowercase = {name.lower(): name for name in self._names}
        if len(self._names_by_lowercase) < len(self._names):
            raise DataError(f"{config_key} has two columns of one name: {', '.join(self._names)}")

    def find_source_column(self, target_column: str) -> str | None:
        """Return the quoted source column whose name matches `target_column`, or None."""
        normalized_name = normalize_column_name(target_column)
        similar_names = (name for name in self._names if normalize_column_name(name) == normalized_name)
        name = self._names_by_lowercase.get(target_column.lower()) or next(similar_names, None)
        return name and quote_identifier(name)

    def build_missing_column_error(self, target_column: str) -> DataError:
        column_list = ", ".join(self._names)
        hint = f"Map it under {self._config_key}.columns, as in `{target_column}: your_column`."
        if not self._names:
            hint = "Is it empty? A JSON array over several lines needs `options: {multiLine: true}`."
        elif re.search("[\0\ufffd]", column_list):
            hint = "It is not UTF-8. Save it as UTF-8, or name its encoding under options."
        elif not self._config_key.startswith("inputs."):
            hint = "In CSV, the first line names the columns."
        elif len(self._names) == 1 and re.search(r"[;\t|:]", column_list):
            hint = f"Name its separator under {self._config_key}.options, as in `sep: ':'`."
        column_list = column_list.replace("\0", "") or "none"
        return DataError(f"{self._config_key} has no column {target_column}. It has: {column_list}. {hint}")

    def select_columns(self, mappings: Mapping[str, ColumnMapping]) -> DataFrame:
        """Return a column for each key of `mappings`, then `row` (the original as text) and `malformed`."""
        renames, typed_renames, computed = {}, {}, {}
        for target, mapping in mappings.items():
            if name := self._resolve_column_name(mapping.expression):
                renames[target] = name
                if mapping.type_inference is TypeInference.LENIENT:
                    typed_renames[target] = name
            else:
                computed[target] = mapping
        typed_sql = [sql for _, sql, inference in computed.values() if inference is not TypeInference.NONE]
        strings = self._list_string_columns()
        castable_names = find_castable_columns(strings, typed_sql)
        typed_names = [name for name in strings if name in typed_renames.values()]
        normalized = normalize_locale_columns(
            self._rows, typed_names, castable_names, self._source, self._config_key
        )
        operands = {name: normalized[name] for name in castable_names if name in normalized}
        casts = self._infer_casts(find_referenced_columns(strings, typed_sql), operands)
        has_corrupt_records = CORRUPT_RECORD_COLUMN in self._rows.columns
        corrupt_record = F.col(CORRUPT_RECORD_COLUMN) if has_corrupt_records else F.lit(None).cast("string")

        # Targets keep a prefix until the final select, so that none shadows a source column in an expression.
        columns = {target: _to_quoted_column(name) for target, name in renames.items()}
        columns |= {target: normalized[name] for target, name in typed_renames.items() if name in normalized}
        columns["row"] = F.coalesce(corrupt_record, F.to_json(F.struct(*map(_to_quoted_column, self._names))))
        columns["malformed"] = corrupt_record.isNotNull()
        rows = self._rows.withColumns({f"__{target}": column for target, column in columns.items()})
        for inference in TypeInference:  # each level keeps the casts of the previous one
            if inference is TypeInference.STRICT and operands:
                rows = rows.withColumns(operands)
            if casts.get(inference):
                rows = rows.withColumns(casts[inference])
            for target, mapping in computed.items():
                if mapping.type_inference is inference:
                    rows = self._add_expression(rows, f"__{target}", mapping.config_key, mapping.expression)
        return rows.selectExpr(*(f"__{target} AS `{target}`" for target in (*mappings, "row", "malformed")))

    def apply_mappings(self, mappings: Mapping[str, ColumnMapping], condition: str | None) -> "ColumnMapper":
        """Return a mapper of the rows that meet `condition`, with the targets of `mappings` as columns.

        Each source column is kept under its own and its normalized name, unless a target has that name.
        """
        originals = {
            name: ColumnMapping(name, quote_identifier(name), TypeInference.NONE) for name in self._names
        }
        aliases = {normalize_column_name(name): mapping for name, mapping in originals.items()}
        merged = {name.lower(): mapping for name, mapping in {**aliases, **originals, **mappings}.items()}
        indexed = {f"c{index}": mapping for index, mapping in enumerate(merged.values())}
        row_filter = ColumnMapping(f"{self._config_key}.where", condition or "true", TypeInference.STRICT)
        rows = self.select_columns(indexed | {"keep": row_filter}).where("keep")
        return ColumnMapper(self._config_key, rows.select(*indexed).toDF(*merged), self._source)

    def copy_with_label_columns(self, label_columns: Iterable[str]) -> "ColumnMapper":
        return ColumnMapper(self._config_key, self._rows, self._source, label_columns)

    def resolve_expression(self, config_key: str, expression: str) -> tuple[Column, str]:
        """Return `expression` on the source columns, with no type inference, and its Spark type."""
        rows = self._add_expression(self._rows, "__value", f"{self._config_key}.{config_key}", expression)
        return self._to_column(expression), dict(rows.dtypes)["__value"]

    def _resolve_column_name(self, expression: str) -> str | None:
        return self._names_by_lowercase.get(expression.strip().strip("`").lower())

    def _to_column(self, expression: str) -> Column:
        name = self._resolve_column_name(expression)
        return _to_quoted_column(name) if name else F.expr(expression)

    def _add_expression(self, rows: DataFrame, name: str, config_key: str, expression: str) -> DataFrame:
        try:
            rows = rows.withColumn(name, self._to_column(expression))
            rows.schema  # noqa: B018  Spark Connect analyzes the expression lazily
        except (AnalysisException, ParseException) as error:
            cause = str(error).strip().split(" SQLSTATE")[0].split(" Did you mean")[0].splitlines()[0]
            hint = f"The columns are: {', '.join(self._names)}."
            raise ConfigError(f"{config_key}: cannot evaluate `{expression}`. {cause} {hint}") from None
        return rows

    def _list_string_columns(self) -> list[str]:
        names = (name for name, spark_type in self._rows.dtypes if spark_type == "string")
        return [name for name in names if self._source.is_text and name.lower() not in self._label_columns]

    def _infer_casts(
        self, string_columns: list[str], normalized_columns: dict[str, Column]
    ) -> dict[TypeInference, dict[str, Column]]:
        """Return the casts of `string_columns` at each level of inference, from one aggregation."""
        if not string_columns:
            return {}
        values = (normalized_columns.get(name, _to_quoted_column(name)) for name in string_columns)
        column_counts = self._rows.agg(*map(_build_pattern_counts, values)).collect()[0]
        casts: dict[TypeInference, dict[str, Column]] = {TypeInference.STRICT: {}, TypeInference.LENIENT: {}}
        for name, counts in zip(string_columns, column_counts, strict=True):
            number_type = "bigint" if 0 < counts.integer == counts.number else "double"
            spark_type = "boolean" if counts.boolean > counts.number else number_type
            match_count = max(counts.boolean, counts.number)
            if 0 < match_count == counts.non_blank and not counts.numeric_id:
                casts[TypeInference.STRICT][name] = _to_quoted_column(name).try_cast(spark_type)
            elif match_count > counts.non_blank / 2:
                casts[TypeInference.LENIENT][name] = _to_quoted_column(name).try_cast(spark_type)
        return casts


def _build_pattern_counts(value: Column) -> Column:
    return F.struct(*(F.count_if(value.rlike(regex)).alias(name) for name, regex in _VALUE_PATTERNS.items()))


def _to_quoted_column(column_name: str) -> Column:
    return F.col(quote_identifier(column_name))
