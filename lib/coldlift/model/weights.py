"""`Model`, and its weights as table rows: one for each dense array, and one for each embedding."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coldlift.model.columns import ArrowRows, to_matrix
from coldlift.model.embeddings import Embeddings
from coldlift.model.features import compute_imputation_values
from coldlift.model.spec import ENTITY_TYPES, VOCABULARY_SIZE, Arrays, ModelSpec

# `moments` lets training resume. It has the optimizer's second moments, or an embedding's precision.
WEIGHTS_SCHEMA = pa.schema(
    {
        "part": pa.string(),
        "key": pa.string(),
        "shape": pa.list_(pa.int32()),
        "values": pa.list_(pa.float32()),
        "moments": pa.list_(pa.float32()),
    }
)

# These grow with users and items, so they stay in a table. Every other part has a bounded size.
ID_PARTS = ("user", "item", "cold")
TOKEN_PARTS = ("user_token", "item_token")
ADAPTER_PARTS = ("calibration", "generator")
# These are stored under every date, and the rest under the date of the last refit.
HEAD_PARTS = ("head", "head_loss", "cold")


class DenseWeights(NamedTuple):
    """Dense weights, with the optimizer's second moments, from which the next day's training resumes."""

    values: Arrays
    moments: Arrays | None = None


@dataclass(frozen=True)
class Model:
    """A spec and the weights of bounded size. The embeddings of `ID_PARTS` are joined to the input rows."""

    spec: ModelSpec
    weight_rows: pa.Table
    # The MLflow ranker, if that is the foundation: (pairs, imputation values of numeric features) -> scores
    ranker: Callable[[ArrowRows, Arrays], np.ndarray] | None = None

    @property
    def is_finite(self) -> bool:
        return pc.all(pc.is_finite(pc.list_flatten(self.weight_rows["values"]))).as_py()

    def get_dense_weights(self, part: str) -> DenseWeights:
        """Return the named arrays of `part`, which are empty if it has not been trained."""
        rows = self._select_part_rows(part)
        keys, shapes = rows["key"].to_pylist(), rows["shape"].to_pylist()

        def read_arrays(column: str) -> Arrays:
            cells = zip(keys, shapes, rows[column], strict=True)
            return {key: cell.values.to_numpy().reshape(shape) for key, shape, cell in cells}

        return DenseWeights(read_arrays("values"), read_arrays("moments"))

    def get_token_embeddings(self, part: str, defaults: np.ndarray | float = 0.0) -> np.ndarray:
        """Return a matrix with a row for every token, taken from `defaults` if `part` has none for it."""
        rows, width = self._select_part_rows(part), self.spec.embedding_width
        vectors = np.full((VOCABULARY_SIZE, width), defaults, np.float32)
        vectors[rows["key"].cast(pa.int32()).to_numpy()] = to_matrix(rows["values"], width)
        return vectors

    def get_frozen_weights(self) -> Arrays:
        """Return the weights that stay fixed while the head is trained."""
        foundation = {f"{part}_vectors": self.get_token_embeddings(part) for part in TOKEN_PARTS}
        for part in ("constants", "foundation", "calibration"):
            foundation |= self.get_dense_weights(part).values
        return {"foundation": foundation, "generator": self.get_dense_weights("generator").values}

    def merge_weight_rows(self, updated_rows: pa.Table) -> "Model":
        """Return the model with `updated_rows` applied, except those of `ID_PARTS`."""
        bounded_rows = updated_rows.filter(~pc.field("part").isin(ID_PARTS))
        return replace(self, weight_rows=upsert_weight_rows(bounded_rows, self.weight_rows))

    def add_ranker_scores(self, pairs: ArrowRows) -> ArrowRows:
        """Add `ranker_score` to `pairs`, if the foundation is an MLflow ranker and the column is missing."""
        if not self.ranker or "ranker_score" in pairs.column_names:
            return pairs
        constants = self.get_dense_weights("constants").values
        imputation_values = {
            f"{entity}_numbers": compute_imputation_values(constants[f"{entity}_scaling"])
            for entity in ENTITY_TYPES
        }
        return pairs.append_column("ranker_score", pa.array(self.ranker(pairs, imputation_values)))

    def _select_part_rows(self, part: str) -> pa.Table:
        return self.weight_rows.filter(pc.field("part") == part)


def upsert_weight_rows(updated_rows: pa.Table, existing_rows: pa.Table) -> pa.Table:
    """Return `updated_rows`, after the `existing_rows` whose part and key they do not have."""
    updated_keys, existing_keys = (
        pc.binary_join_element_wise(rows["part"], rows["key"], " ") for rows in (updated_rows, existing_rows)
    )
    retained_rows = existing_rows.filter(pc.invert(pc.is_in(existing_keys, updated_keys)))
    return pa.concat_tables([retained_rows, updated_rows])


def to_dense_rows(part: str, dense_weights: DenseWeights) -> pa.Table:
    """The inverse of `Model.get_dense_weights`."""
    values = dense_weights.values
    moments = dense_weights.moments or {key: np.zeros_like(value) for key, value in values.items()}
    shapes = [np.shape(value) for value in values.values()]
    lists = ([np.ravel(arrays[key]).astype(np.float32) for key in values] for arrays in (values, moments))
    return pa.table([[part] * len(values), list(values), shapes, *lists], schema=WEIGHTS_SCHEMA)


def to_embedding_rows(part: str, keys: pa.Array | np.ndarray, table: Embeddings) -> pa.Table:
    """Return a weight row for each of `keys`, from the same row of `table`."""
    count, width = table.values.shape
    matrices = (np.full((count, 1), width, np.int32), *(np.asarray(matrix, np.float32) for matrix in table))
    lists = [pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1]) for matrix in matrices]
    return pa.table([pa.repeat(part, count), keys, *lists], names=WEIGHTS_SCHEMA.names).cast(WEIGHTS_SCHEMA)
