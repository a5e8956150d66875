"""The names of the model's input columns, and their conversion from Arrow to NumPy arrays."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coldlift.model.spec import MAX_CLICK_HISTORY_LENGTH, Arrays, ModelSpec

type ArrowRows = pa.Table | pa.RecordBatch

USER_COUNT_COLUMNS = ("user_exposures", "user_clicks")
ITEM_COUNT_COLUMNS = ("natural_exposures", "natural_clicks", "boost_exposures", "boost_clicks")
CATEGORY_COUNT_COLUMNS = ("category_exposures", "category_clicks")
COUNT_COLUMNS = (*USER_COUNT_COLUMNS, "age_days", *ITEM_COUNT_COLUMNS, *CATEGORY_COUNT_COLUMNS)

# The model learns an `_embedding` column, and the catalog supplies a `_vector` column.
_BASE_USER_COLUMNS = ("user_tokens", "user_numbers", "user_embedding", *USER_COUNT_COLUMNS)
_BASE_ITEM_COLUMNS = ("item_tokens", "item_numbers", "item_embedding", "cold_embedding", "age_days")


def list_user_columns(spec: ModelSpec) -> tuple[str, ...]:
    flags = {
        "user_clicked": spec.uses_click_history,
        "user_vector": spec.user_vector,
        "user_labels": spec.ranker,
    }
    return *_BASE_USER_COLUMNS, *(name for name, is_used in flags.items() if is_used)


def list_item_columns(spec: ModelSpec) -> tuple[str, ...]:
    flags = {"item_vector": spec.item_vector, "item_labels": spec.ranker}
    optional_columns = (name for name, is_used in flags.items() if is_used)
    return *_BASE_ITEM_COLUMNS, *ITEM_COUNT_COLUMNS, *CATEGORY_COUNT_COLUMNS, *optional_columns


def list_pair_columns(spec: ModelSpec) -> tuple[str, ...]:
    return *list_user_columns(spec), *list_item_columns(spec)


def count_values_per_row(spec: ModelSpec) -> int:
    """Return the approximate number of scalars in the input columns of one user-item pair."""
    return sum(_get_column_widths(spec).get(name, 1) for name in list_pair_columns(spec))


def to_matrix(column: pa.Array | pa.ChunkedArray, width: int, fill_value: float = 0.0) -> np.ndarray:
    """Convert a column of lists to a matrix. `fill_value` replaces nulls, and pads short lists to `width`."""
    matrix = np.full((len(column), width), fill_value, np.float32)
    lengths = pc.list_value_length(column).fill_null(0).to_numpy() if column.null_count < len(column) else 0
    if width and np.any(lengths):
        values = pc.list_flatten(column).cast(pa.float32(), safe=False).fill_null(fill_value)
        matrix[np.arange(width) < np.reshape(lengths, (-1, 1))] = values.to_numpy(zero_copy_only=False)
    return matrix


def read_feature_arrays(rows: ArrowRows, spec: ModelSpec) -> Arrays:
    """Return the input columns that `rows` has, with a `has_` mask for each embedding and vector."""
    arrays, widths = {}, _get_column_widths(spec)
    for name in (name for name in (*list_pair_columns(spec), "ranker_score") if name in rows.column_names):
        if name.endswith(("_tokens", "_clicked")):
            arrays[name] = to_matrix(rows[name], widths[name]).astype(np.int32)
        elif name.endswith("_numbers"):
            arrays[name] = to_matrix(rows[name], widths[name], np.nan)
        elif name in widths:
            arrays[name] = to_matrix(rows[name], widths[name])
            arrays[f"has_{name}"] = rows[name].is_valid().to_numpy(zero_copy_only=False)
        elif not name.endswith("_labels"):
            values = rows[name].cast(pa.float32(), safe=False)
            arrays[name] = values.fill_null(0 if name in COUNT_COLUMNS else np.nan).to_numpy(
                zero_copy_only=False
            )
    return arrays


def _get_column_widths(spec: ModelSpec) -> dict[str, int]:
    return {
        "user_tokens": len(spec.user_categorical),
        "item_tokens": len(spec.item_categorical),
        "user_numbers": len(spec.user_numeric),
        "item_numbers": len(spec.item_numeric),
        "user_vector": spec.user_vector,
        "item_vector": spec.item_vector,
        "user_clicked": MAX_CLICK_HISTORY_LENGTH * len(spec.item_categorical),
        **dict.fromkeys(("user_embedding", "item_embedding", "cold_embedding"), spec.embedding_width),
    }


of_pair = list_pair_columns  # called by the `registered_model.py` of each MLflow model that 0.4.0 registered
