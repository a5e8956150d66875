"""Saving a model in MLflow's format, with its signature, an example and its requirements."""

import warnings
from importlib import metadata
from pathlib import Path

import mlflow
import pandas as pd
import pyarrow.parquet as pq
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, DataType, Schema
from mlflow.types.schema import Array

from coldlift.model.columns import list_pair_columns
from coldlift.model.kernel import SCORE_COLUMNS
from coldlift.model.weights import Model

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_PIP_REQUIREMENTS = ("mlflow", "jax", "numpy", "pandas", "pyarrow", "pydantic", "pyyaml", "scipy")
_ELEMENT_TYPES_BY_SUFFIX = dict.fromkeys(("tokens", "clicked"), DataType.long)
_ELEMENT_TYPES_BY_SUFFIX |= dict.fromkeys(("numbers", "embedding", "vector"), DataType.double)


def save_mlflow_model(model: Model, staging_directory: Path) -> Path:
    """Save `model` in a subdirectory of `staging_directory`, and return that subdirectory."""
    artifacts = {"spec": staging_directory / "spec.json", "weights": staging_directory / "weights.parquet"}
    artifacts["spec"].write_text(model.spec.to_json(), encoding="utf-8")
    pq.write_table(model.weight_rows, artifacts["weights"])
    input_names = [name for name in list_pair_columns(model.spec) if not name.endswith("_labels")]
    inputs = [_build_column_spec(name) for name in input_names]
    if model.ranker:
        inputs.append(ColSpec(DataType.double, "ranker_score"))
    outputs = [ColSpec(DataType.double, name) for name in SCORE_COLUMNS]
    example = {spec.name: 0.5 if spec.type == DataType.double else 0 for spec in inputs if spec.required}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # MLflow's advice on type hints and integer columns
        mlflow.pyfunc.save_model(
            staging_directory / "model",
            python_model=str(_PACKAGE_DIRECTORY / "tracking" / "registered_model.py"),
            artifacts={name: str(path) for name, path in artifacts.items()},
            code_paths=[str(_PACKAGE_DIRECTORY)],
            signature=ModelSignature(Schema(list(inputs)), Schema(list(outputs))),
            input_example=pd.DataFrame([example]),
            pip_requirements=[f"{name}=={metadata.version(name)}" for name in _PIP_REQUIREMENTS],
        )
    return staging_directory / "model"


def _build_column_spec(column_name: str) -> ColSpec:
    if element_type := _ELEMENT_TYPES_BY_SUFFIX.get(column_name.rpartition("_")[2]):
        return ColSpec(Array(element_type), column_name, required=False)
    return ColSpec(DataType.long, column_name)
