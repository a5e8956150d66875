"""The registered model's code. MLflow loads it from this file, so it needs neither pickle nor Spark."""

from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel

from coldlift.model.columns import list_pair_columns
from coldlift.model.kernel import SCORE_COLUMNS, Scorer
from coldlift.model.spec import ModelSpec
from coldlift.model.weights import Model
from coldlift.schemas.fields import JsonObject


class ColdPredictor(PythonModel):
    """Scores rows of user and item features. A missing embedding is that of an unseen user or item."""

    def load_context(self, context: Any) -> None:
        self._spec = ModelSpec.from_json(Path(context.artifacts["spec"]).read_text(encoding="utf-8"))
        self._scorer = Scorer(Model(self._spec, pq.read_table(context.artifacts["weights"])))

    def predict(self, context: Any, model_input: pd.DataFrame, params: JsonObject | None = None) -> Any:
        columns = {name: pa.array(values, from_pandas=True) for name, values in model_input.items()}
        null_columns = dict.fromkeys(list_pair_columns(self._spec), pa.nulls(len(model_input)))
        scores = self._scorer.score_pairs(pa.table(null_columns | columns))
        return pd.DataFrame(scores, index=model_input.index, dtype="float64")[list(SCORE_COLUMNS)]


set_model(ColdPredictor())
