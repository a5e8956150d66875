"""Converting user-item pairs to the input of the user's MLflow ranker, and its output to scores."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from coldlift.errors import ConfigError
from coldlift.model.columns import COUNT_COLUMNS, ArrowRows, to_matrix
from coldlift.model.spec import ENTITY_TYPES, ModelSpec

_MIN_VARIANCE_CHECK_ROWS = 100


class RankerInput(NamedTuple):
    """A column of the ranker's signature. For a list, `dtype` is that of its elements."""

    name: str
    dtype: np.dtype
    required: bool


class _FeatureBinding(NamedTuple):
    """Maps the ranker's input `name` to a `column` of the model's inputs, or to one element of it."""

    name: str
    column: str
    element_index: int | None = None
    dtype: type = float


def validate_ranker_inputs(spec: ModelSpec, inputs: Sequence[RankerInput] | None) -> None:
    """Raise `ConfigError` unless each of the ranker's `inputs` matches exactly one feature of `spec`."""
    names = [binding.name for binding in _list_feature_bindings(spec)]
    for name in [ranker_input.name for ranker_input in inputs or ()] or names:
        if names.count(name) > 1:
            raise ConfigError(f"The ranker takes {name}, which is a feature of both users and items.")
        if name not in names:
            raise ConfigError(
                f"The ranker {spec.ranker} takes {name}, and can be given only {', '.join(names)}. "
                "List it under categorical or numeric, in inputs.users or inputs.items."
            )


def build_ranker_frame(
    pairs: ArrowRows,
    spec: ModelSpec,
    inputs: Sequence[RankerInput] | None,
    imputation_values: Mapping[str, np.ndarray],
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the ranker's input, and the mask of `pairs` in it: those whose ids convert to the input's type.

    A missing value stays missing where the signature allows. Otherwise a numeric feature is taken from
    `imputation_values`, a label is empty, and an embedding is zero.
    """
    bindings = {binding.name: binding for binding in _list_feature_bindings(spec)}
    inputs = inputs or [RankerInput(name, np.dtype(bindings[name].dtype), False) for name in bindings]
    columns, is_scorable = {}, np.ones(len(pairs), bool)
    for name, dtype, is_required in inputs:
        _, column, index, _ = bindings[name]
        if column.endswith("_vector"):
            columns[name] = list(to_matrix(pairs[column], getattr(spec, column)).astype(dtype))
            continue
        values = pairs[column] if index is None else pc.list_element(pairs[column], index)
        codes, distinct = pd.factorize(values.to_numpy(zero_copy_only=False))
        converted = [*(_try_cast_value(value, dtype) for value in distinct), None]  # a null's code is -1
        if column.endswith("_id"):
            is_scorable &= np.array([value is not None for value in converted])[codes]
        elif None in converted[:-1]:
            raise ConfigError(
                f"The ranker {spec.ranker} takes {name} as {dtype}, and it has the value "
                f"{str(distinct[converted.index(None)])!r}. Convert it to that type under columns."
            )
        if is_required or dtype.kind in "iub":
            default = "" if dtype.kind in "OU" else 0
            fill_value = imputation_values[column][index] if column in imputation_values else default
            converted = [
                _try_cast_value(fill_value, dtype) if value is None else value for value in converted
            ]
        array = np.array(converted, object if dtype.kind == "U" else dtype)[codes]
        # Without `dtype`, pandas 3 infers `str` for labels, and turns None into NaN.
        columns[name] = pd.Series(array, dtype=array.dtype)
    return pd.DataFrame(columns)[is_scorable].reset_index(drop=True), is_scorable


def parse_ranker_output(output: Any, row_count: int, spec: ModelSpec) -> np.ndarray:
    """Return a score for each row: the only column of `output`, or the second of two class probabilities."""
    columns = {}
    if isinstance(output, dict | pd.DataFrame):
        columns = {str(key): values for key, values in output.items()}
    if spec.ranker_output in columns:
        parts = [columns[spec.ranker_output]]
    else:
        parts = [] if spec.ranker_output else list(columns.values()) or [output]
    try:
        values = np.hstack([np.array(list(part), float).reshape(row_count, -1) for part in parts])
    except (ValueError, TypeError):
        values = np.zeros((row_count, 0))
    is_two_classes = values.shape[1] == 2 and np.allclose(np.nan_to_num(values.sum(1), nan=1), 1, atol=1e-3)
    if values.shape[1] != 1 and not is_two_classes:
        hint = f" Name one of {', '.join(columns)[:200]} as model.foundation.output." if columns else ""
        raise ConfigError(f"The ranker {spec.ranker} must give one score for each pair.{hint}")
    return values[:, -1]


def validate_ranker_scores(scores: np.ndarray, spec: ModelSpec) -> list[str]:
    """Raise `ConfigError` if `scores` of real events cannot rank them. Warn if many are missing."""
    finite = scores[np.isfinite(scores)]
    message = f"The ranker {spec.ranker} gave a number for only {len(finite):,} of {len(scores):,} events."
    if len(finite) < len(scores) / 2:
        raise ConfigError(f"{message} Check its output, and that the ids are of the types in its signature.")
    if len(finite) >= _MIN_VARIANCE_CHECK_ROWS and np.ptp(finite) == 0:
        raise ConfigError(f"The ranker {spec.ranker} gave {finite[0]:g} for all of {len(finite):,} events.")
    if len(finite) and np.isin(finite, (-1, 0, 1)).all():
        raise ConfigError(
            f"The ranker {spec.ranker} gives classes and not scores. "
            "Log it to give probabilities, as with pyfunc_predict_fn='predict_proba' for scikit-learn."
        )
    return [f"{message} The rest score as the platform's CTR."] if len(finite) < 0.95 * len(scores) else []


def _list_feature_bindings(spec: ModelSpec) -> list[_FeatureBinding]:
    bindings = []
    for entity in ENTITY_TYPES:
        bindings.append(_FeatureBinding(f"{entity}_id", f"{entity}_id", dtype=str))
        for index, name in enumerate(spec.get_categorical_features(entity)):
            bindings.append(_FeatureBinding(name, f"{entity}_labels", index, str))
        for index, name in enumerate(spec.get_numeric_features(entity)):
            bindings.append(_FeatureBinding(name, f"{entity}_numbers", index))
        if spec.get_vector_size(entity):
            bindings.append(_FeatureBinding(f"{entity}_embedding", f"{entity}_vector"))
    names = {binding.name for binding in bindings}  # a configured feature shadows a count of the same name
    return bindings + [_FeatureBinding(name, name) for name in COUNT_COLUMNS if name not in names]


def _try_cast_value(value: Any, dtype: np.dtype) -> Any:
    """Return `value` as `dtype`, or None if it cannot be converted."""
    try:
        if dtype.kind in "OU":
            return str(value)
        if isinstance(value, str):
            value = {"true": "1", "false": "0"}.get(value.lower(), value)
        if dtype.kind == "b":
            return {0.0: False, 1.0: True}.get(float(value))
        if dtype.kind in "iu":
            return dtype.type(int(value) if isinstance(value, str) else round(value))
        return dtype.type(value)
    except (ValueError, OverflowError):
        return None
