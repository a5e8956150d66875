"""Inferring the source column of each standard column. An uncertain one is left for the user to fill in."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter

from coldlift.config.inputs import (
    CHANNELS,
    EventSource,
    InputSource,
    ItemSource,
    UserSource,
    normalize_column_name,
)
from coldlift.inputs.draft import column_names
from coldlift.inputs.draft.samples import ColumnSample, InputSample

PLACEHOLDER_EXPRESSION = "FILL_IN"

_MAX_FEATURES, _MAX_LABEL_CARDINALITY, _MIN_ID_CARDINALITY = 8, 200, 10
_TIME_OF_DAY_PATTERN = re.compile(r"(?i)\d\d?:\d\d(:[\d.]+)?( ?[ap]m)?")
_VECTOR_PATTERN = re.compile(r"[\[(]?[\d\s.,;|eE+-]+[\])]?")
_get_time_expression = attrgetter("time_expression")

type _Predicate = Callable[[ColumnSample], object]


@dataclass
class InferredMapping:
    """The drafted settings of one input. `expressions` and `assigned_columns` are keyed by target column."""

    sample: InputSample
    expressions: dict[str, str] = field(default_factory=dict)
    assigned_columns: dict[str, ColumnSample] = field(default_factory=dict)  # what each expression reads
    features: dict[str, list[str]] = field(default_factory=dict)  # under "categorical" and "numeric"
    partition_date: str | None = None

    @property
    def unassigned_columns(self) -> list[ColumnSample]:
        assigned = self.assigned_columns.values()
        return [column for column in self.sample.columns if column.is_scalar and column not in assigned]

    @property
    def unresolved_columns(self) -> list[str]:
        return [name for name, expression in self.expressions.items() if expression == PLACEHOLDER_EXPRESSION]

    def filter_columns(self, predicate: _Predicate) -> list[ColumnSample]:
        """Return the unassigned columns that satisfy `predicate`."""
        return list(filter(predicate, self.unassigned_columns))

    def match_columns(self, target: str, predicate: _Predicate = bool) -> list[ColumnSample]:
        """Return the unassigned columns that satisfy `predicate` and best match the name `target`."""
        columns = self.filter_columns(predicate)
        for pattern in column_names.COLUMN_NAME_PATTERNS[target]:
            if matches := [column for column in columns if re.fullmatch(pattern, column.normalized_name)]:
                return matches
        return []

    def assign_column(
        self,
        target: str,
        candidates: Iterable[ColumnSample],
        build_expression: Callable[[ColumnSample], str] = attrgetter("sql_reference"),
    ) -> None:
        """Map `target` to the first of `candidates`, unless it is already mapped."""
        if target not in self.assigned_columns and (column := next(iter(candidates), None)):
            self.assigned_columns[target] = column
            self.expressions[target] = build_expression(column)


def infer_columns(samples: Mapping[str, InputSample]) -> dict[str, InferredMapping]:
    """Return a mapping for each of `samples`, whose keys are "events", "items" and optionally "users"."""
    mappings = {name: InferredMapping(sample) for name, sample in samples.items()}
    _infer_id_column("user_id", mappings["events"], mappings.get("users"))
    _infer_id_column("item_id", mappings["events"], mappings["items"])
    _infer_event_columns(mappings["events"])
    _infer_item_columns(mappings["items"])
    _finalize_mapping(mappings["events"], EventSource)
    for name, source_type in (("items", ItemSource), ("users", UserSource)):
        if name in mappings:
            _infer_features(mappings[name], source_type)
            _finalize_mapping(mappings[name], source_type)
    return mappings


def _infer_id_column(target: str, events: InferredMapping, catalog: InferredMapping | None) -> None:
    """Assign `target` in `events` and in its `catalog`, trying the strongest evidence first."""
    unique_columns = catalog.filter_columns(lambda column: column.is_unique) if catalog else []
    key_values = {column.normalized_name: column.distinct_values for column in unique_columns}
    join_keys = [
        column
        for column in events.unassigned_columns
        if re.search(r"(.id|sku|asin)$", column.normalized_name)
        and column.distinct_values & key_values.get(column.normalized_name, set())
    ]
    events.assign_column(target, join_keys if len(join_keys) == 1 else [])
    events.assign_column(target, events.match_columns(target, _is_id_candidate))
    if not catalog:
        return

    event_key = events.assigned_columns.get(target)
    name_in_events, matches = event_key and event_key.normalized_name, catalog.match_columns(target)
    catalog.assign_column(target, (key for key in unique_columns if key.normalized_name == name_in_events))
    keys = sorted(unique_columns, key=lambda key: (key not in matches, key.normalized_name != "id"))
    catalog.assign_column(target, (key for key in keys if key in matches or key.normalized_name == "id"))
    catalog.assign_column(target, [*matches, *keys])
    if not (catalog_key := catalog.assigned_columns.get(target)):
        return

    name = catalog_key.normalized_name
    if name != "id" and not name.startswith(column_names.UNNAMED_COLUMN_PREFIX):
        events.assign_column(target, events.filter_columns(lambda column: column.normalized_name == name))
    overlapping = events.filter_columns(lambda column: _has_shared_ids(column, catalog_key))
    events.assign_column(target, overlapping if len(overlapping) == 1 else [])


def _has_shared_ids(column: ColumnSample, catalog_key: ColumnSample) -> bool:
    shared_count = len(column.distinct_values & catalog_key.distinct_values)
    return shared_count > max(len(column.distinct_values) / 10, _MIN_ID_CARDINALITY)


def _is_id_candidate(column: ColumnSample) -> bool:
    """Whether `column` is named as an id or has many values. A `device` may be only `ios` or `android`."""
    has_id_suffix = bool(re.fullmatch(".{3,}id", column.normalized_name))
    return has_id_suffix or len(column.distinct_values) > min(_MIN_ID_CARDINALITY, column.row_count / 2)


def _is_numeric(column: ColumnSample) -> bool:
    return column.is_number or column.is_boolean


def _is_time(column: ColumnSample) -> bool:
    return column.is_mostly_non_null and bool(column.time_expression)


def _infer_event_columns(events: InferredMapping) -> None:
    clicks = events.match_columns("click", lambda column: _is_numeric(column) or column.time_expression)
    clicks.sort(key=lambda column: not column.is_boolean)
    events.assign_column("click", clicks, _build_click_expression)
    dates = events.match_columns(
        "partition_date", lambda column: column.is_partition and column.time_expression
    )
    events.partition_date = dates[0].sql_reference if dates else None
    _infer_event_time(events)
    events.assign_column("event_id", events.match_columns("event_id"))
    for target in ("pay", "gmv"):  # purchases are rare, so the sample may have only nulls
        amounts = events.match_columns(target, lambda column: _is_numeric(column) or not column.values)
        events.assign_column(target, amounts)


def _infer_event_time(events: InferredMapping) -> None:
    """Assign a timestamp, a date with a time of day, or a date; or else the only time column of any name."""
    timestamps = events.match_columns(
        "event_time", lambda column: _is_time(column) and column.has_time_of_day
    )
    events.assign_column("event_time", timestamps, _get_time_expression)
    dates = events.match_columns("event_time", _is_time)
    if times := events.match_columns(
        "time_of_day", lambda column: column.is_mostly(_TIME_OF_DAY_PATTERN.fullmatch)
    ):
        events.assign_column("event_time", dates, partial(_build_datetime_expression, time_column=times[0]))
    events.assign_column("event_time", dates, _get_time_expression)
    candidates = [
        column
        for column in events.filter_columns(_is_time)
        if not column.is_number or column.normalized_name.startswith(column_names.UNNAMED_COLUMN_PREFIX)
    ]
    events.assign_column("event_time", candidates if len(candidates) == 1 else [], _get_time_expression)


def _build_datetime_expression(date_column: ColumnSample, time_column: ColumnSample) -> str:
    if time_column.values[0].lower().endswith("m"):
        return PLACEHOLDER_EXPRESSION  # a 12-hour time needs an explicit pattern in `to_timestamp`
    date_sql = date_column.sql_reference
    if date_column.is_number:
        date_sql = f"date(try_to_timestamp(string({date_sql}), 'yyyyMMdd'))"
    return f"concat({date_sql}, ' ', {time_column.sql_reference})"


def _build_click_expression(column: ColumnSample) -> str:
    name, has_nulls = column.sql_reference, len(column.values) != column.row_count
    if column.time_expression:
        return f"{name} IS NOT NULL"
    if column.is_number and not column.distinct_values <= {"0", "1"}:
        return f"coalesce({name} > 0, false)" if has_nulls else f"{name} > 0"
    return f"coalesce(string({name}), '0')" if has_nulls else name


def _infer_item_columns(items: InferredMapping) -> None:
    labels = items.match_columns("category", lambda column: not (column.time_expression or column.is_boolean))
    items.assign_column("category", labels, _build_category_expression)
    launch_times = items.match_columns("launched_at", _get_time_expression)
    items.assign_column("launched_at", launch_times, _get_time_expression)
    items.assign_column("available", items.match_columns("available", lambda column: column.is_boolean))
    items.assign_column("seller_id", items.match_columns("seller_id"))


def _build_category_expression(column: ColumnSample) -> str:
    """Return the SQL for `column`, or for the first element of lists such as `Crime|Drama` or `39,43`."""
    for separator, list_pattern in (("|", r".+\|.+"), (",", r"[^,]+(,\S[^,]*)+")):
        if any(re.fullmatch(list_pattern, value) for value in column.distinct_values):
            return f"substring_index({column.sql_reference}, '{separator}', 1)"
    return column.sql_reference


def _infer_features(catalog: InferredMapping, source_type: type[InputSource]) -> None:
    catalog.features = {"categorical": [], "numeric": []}
    for column in catalog.unassigned_columns:
        name, cardinality = column.normalized_name, len(column.distinct_values)
        if column.time_expression or cardinality < 2 or column_names.EXCLUDED_FEATURE_PATTERN.fullmatch(name):
            continue
        if column.is_unique and column.is_mostly(re.compile(r"\d{7,}").fullmatch):
            continue  # a numeric identifier
        is_label = cardinality <= min(_MAX_LABEL_CARDINALITY, len(column.values) / 2)
        is_quantity = column.is_number and not column_names.CATEGORICAL_CODE_PATTERN.fullmatch(name)
        is_reserved = name in (*source_type.REQUIRED, *source_type.OPTIONAL, *catalog.expressions, "")
        features = catalog.features["numeric" if is_quantity else "categorical"]
        if (is_quantity or is_label) and not is_reserved and len(features) < _MAX_FEATURES:
            features.append(name)
            catalog.assign_column(name, [column])


def _finalize_mapping(mapping: InferredMapping, source_type: type[InputSource]) -> None:
    """Add placeholders for required columns. Map to null a standard name that has incompatible values."""
    mapping.expressions = dict.fromkeys(source_type.REQUIRED, PLACEHOLDER_EXPRESSION) | mapping.expressions
    for column in mapping.sample.columns:
        name = normalize_column_name(column.name)
        if name in source_type.OPTIONAL and name not in mapping.expressions:
            mapping.expressions[name] = column.sql_reference if _is_compatible(name, column) else "null"


def _is_compatible(target: str, column: ColumnSample) -> bool:
    if target == "channel":
        return {value.lower() for value in column.distinct_values} <= {*CHANNELS}
    if target == "embedding":
        return column.spark_type.startswith("array") or column.is_mostly(_VECTOR_PATTERN.fullmatch)
    return (
        not column.values or target in ("source", "score_model") or (target == "score" and column.is_number)
    )
