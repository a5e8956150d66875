"""The user's own ranker: any MLflow model, which each process that calls it loads by URI."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import mlflow
import numpy as np
from mlflow.exceptions import MlflowException
from mlflow.models import Model as Metadata
from mlflow.store.artifact.utils.models import get_model_name_and_version

from coldlift.config import Config
from coldlift.config.secrets import redact_message
from coldlift.errors import ColdliftError, SetupError
from coldlift.model import ranker_io
from coldlift.model.columns import ArrowRows
from coldlift.model.ranker_io import RankerInput
from coldlift.model.spec import ModelSpec
from coldlift.tracking.runs import resolve_tracking_uri

_RANKER_BATCH_SIZE = 32_000


@dataclass(frozen=True)
class MlflowRanker:
    """Scores pairs of user and item. It holds only URIs, so it is cheap to send to an executor."""

    spec: ModelSpec
    tracking_uri: str

    def __call__(self, pairs: ArrowRows, imputation_values: dict[str, np.ndarray]) -> np.ndarray:
        model, inputs = _load_ranker(str(self.spec.ranker_source), self.spec.ranker_id, self.tracking_uri)
        scores = [np.zeros(0)]
        for start in range(0, len(pairs), _RANKER_BATCH_SIZE):
            batch = pairs.slice(start, _RANKER_BATCH_SIZE)
            frame, is_scorable = ranker_io.build_ranker_frame(batch, self.spec, inputs, imputation_values)
            scores.append(np.full(len(batch), np.nan))
            if len(frame):
                with _translate_ranker_errors(f"The ranker {self.spec.ranker} failed on a batch of pairs"):
                    output = model.predict(frame)
                scores[-1][is_scorable] = ranker_io.parse_ranker_output(output, len(frame), self.spec)
        return np.concatenate(scores)


@dataclass(frozen=True)
class MlflowRankerRegistry:
    """Implements `coldlift.engine.predictor.RankerRegistry` with the tracking URI of `config`."""

    config: Config

    def pin_version(self, spec: ModelSpec) -> ModelSpec:
        """Also checks that `spec` has every input column that the ranker requires."""
        source, tracking_uri = str(spec.ranker), resolve_tracking_uri(self.config)
        with _translate_ranker_errors(f"Cannot load the ranker {spec.ranker}"):
            if source.startswith("models:/"):
                path_parts = get_model_name_and_version(mlflow.MlflowClient(tracking_uri), source)
                source = "/".join(map(str, ("models:", *path_parts)))
            metadata = self._load_metadata(source)
        ranker_io.validate_ranker_inputs(spec, _parse_ranker_inputs(metadata))
        return replace(spec, ranker_source=source, ranker_id=metadata.model_uuid)

    def is_available(self, spec: ModelSpec) -> bool:
        with _translate_ranker_errors(f"Cannot reach the ranker {spec.ranker_source}"):
            try:
                return self._load_metadata(str(spec.ranker_source)).model_uuid == spec.ranker_id
            except MlflowException as error:
                if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                    raise
                return False

    def load_ranker(self, spec: ModelSpec) -> MlflowRanker:
        return MlflowRanker(spec, resolve_tracking_uri(self.config))

    def _load_metadata(self, model_uri: str) -> Metadata:
        with _use_tracking_uri(resolve_tracking_uri(self.config)):
            return Metadata.load(model_uri)


@lru_cache(maxsize=2)
def _load_ranker(
    model_uri: str, model_id: str | None, tracking_uri: str
) -> tuple[Any, list[RankerInput] | None]:
    with (
        _translate_ranker_errors(f"Cannot load the ranker {model_uri} on an executor"),
        _use_tracking_uri(tracking_uri),
    ):
        model = mlflow.pyfunc.load_model(model_uri, suppress_warnings=True)
    if model.metadata.model_uuid != model_id:
        raise SetupError(
            f"The ranker at {model_uri} is no longer the one that this day's model was fitted on."
        )
    return model, _parse_ranker_inputs(model.metadata)


def _parse_ranker_inputs(metadata: Metadata) -> list[RankerInput] | None:
    schema = metadata.get_input_schema()
    if schema is None:
        return None
    if not schema.has_input_names():
        raise SetupError(
            "The ranker's signature has no column names. Log it with a DataFrame as its example."
        )
    if schema.is_tensor_spec():
        return [RankerInput(tensor.name, tensor.type, True) for tensor in schema]
    # The type of an array column has the element type as `dtype`.
    return [
        RankerInput(column.name, getattr(column.type, "dtype", column.type).to_numpy(), column.required)
        for column in schema
    ]


@contextmanager
def _use_tracking_uri(tracking_uri: str) -> Iterator[None]:
    """Set the process-wide tracking URI, which is the only one MLflow loads models from, and restore it."""
    previous_uri = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None
    mlflow.set_tracking_uri(tracking_uri)
    try:
        yield
    finally:
        mlflow.set_tracking_uri(previous_uri)  # type: ignore[arg-type]


@contextmanager
def _translate_ranker_errors(message_prefix: str) -> Iterator[None]:
    """Raise any exception as `SetupError`, because the ranker is the user's code."""
    try:
        yield
    except ColdliftError:
        raise
    except Exception as error:
        detail = redact_message(" ".join(str(error).split()))[:400]
        raise SetupError(f"{message_prefix}: {type(error).__name__}, {detail}") from error
