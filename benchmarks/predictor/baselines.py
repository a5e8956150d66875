"""The models that a team might stack on the foundation instead of Coldlift's head.

They are trained and tested on the rows of the last evaluation.
"""

from datetime import date

import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from benchmarks.predictor.evaluation_tables import EVENT_COLUMNS, read_partition
from coldlift.config import Config
from coldlift.model.columns import read_feature_arrays
from coldlift.model.features import build_item_count_features, build_user_count_features
from coldlift.model.kernel import Scorer
from coldlift.model.spec import ModelSpec
from coldlift.model.weights import ADAPTER_PARTS, TOKEN_PARTS, WEIGHTS_SCHEMA, Model

BASELINE_NAMES = ("running CTR", "LightGBM, same features", "LightGBM, counts only")


def score_baselines(config: Config, spec: ModelSpec, start_date: date) -> pd.DataFrame:
    """Return `predictions`, with a column for each baseline. Each is refitted daily on all earlier rows."""
    events, features = _build_features(config, spec, start_date)
    count_columns = ["foundation", *(name for name in features if "_counts_" in name)]
    ctr_features = features[["foundation"]].assign(ctr=events["running_ctr"])
    baselines = [
        (ctr_features, LogisticRegression),
        (features, _create_lightgbm_classifier),
        (features[count_columns], _create_lightgbm_classifier),
    ]
    for test_date in sorted(set(events["day"][events["day"] >= start_date])):
        is_training, is_test = events["day"] < test_date, events["day"] == test_date
        for name, (inputs, create_classifier) in zip(BASELINE_NAMES, baselines, strict=True):
            classifier = create_classifier().fit(inputs[is_training], events["click"][is_training])
            events.loc[is_test, name] = classifier.predict_proba(inputs[is_test])[:, 1]
    predictions = read_partition(config, "predictions", start_date).to_pandas()
    scores = predictions.merge(events.drop_duplicates(EVENT_COLUMNS), on=EVENT_COLUMNS)
    assert len(scores) == len(predictions)
    assert np.allclose(scores["foundation_score"], expit(scores["foundation"]), atol=1e-5)
    return scores[[*predictions.columns, *BASELINE_NAMES]]


def _create_lightgbm_classifier() -> lightgbm.LGBMClassifier:
    return lightgbm.LGBMClassifier(n_estimators=150, learning_rate=0.04, num_leaves=15, n_jobs=1, verbose=-1)


def _build_features(config: Config, spec: ModelSpec, start_date: date) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the hidden items' events, and for each one all inputs of the head except `cold_embedding`."""
    is_frozen = pc.field("part").isin(("constants", "foundation", *TOKEN_PARTS, *ADAPTER_PARTS))
    weight_rows = read_partition(config, "evaluation_steps", start_date).filter(is_frozen)
    model = Model(spec, weight_rows.select(WEIGHTS_SCHEMA.names).cast(WEIGHTS_SCHEMA))
    examples = read_partition(config, "evaluation_examples", start_date)
    examples = examples.sort_by([(name, "ascending") for name in EVENT_COLUMNS])
    for name in ("item_embedding", "cold_embedding"):
        examples = examples.append_column(name, pa.nulls(len(examples), pa.list_(pa.float32())))
    arrays, base_ctr = (
        read_feature_arrays(examples, spec),
        model.get_dense_weights("constants").values["base_ctr"],
    )

    events = examples.select([*EVENT_COLUMNS, "day"]).to_pandas()
    events["foundation"] = logit(Scorer(model).score_pairs(examples)["foundation_score"])
    clicks = arrays["natural_clicks"] + arrays["boost_clicks"]
    exposures = arrays["natural_exposures"] + arrays["boost_exposures"]
    events["running_ctr"] = logit((clicks + 2) / (exposures + 2 / base_ctr))
    matrices = {
        "user_counts": build_user_count_features(arrays, base_ctr),
        "item_counts": build_item_count_features(arrays, base_ctr),
        **{name: arrays[name] for name in ("user_embedding", "user_numbers", "item_numbers")},
        **{name: arrays[name] for name in ("user_tokens", "item_tokens")},
    }
    frames = [pd.DataFrame(np.asarray(matrix)).add_prefix(f"{name}_") for name, matrix in matrices.items()]
    features = pd.concat([events[["foundation"]], *frames], axis=1)
    return events, features.astype({name: "category" for name in features if "_tokens_" in name})
