"""The time and AUC of `train`, against MLlib's perceptron and `xgboost.spark`. Times include featurization.

The baselines get the point-in-time counts that Coldlift's head gets, one-hot categories, and whether the
user's category matches the item's. All are tested on the following week.
"""

from functools import reduce
from pathlib import Path

import narwhals as nw
import numpy as np
from pyspark.ml import Pipeline
from pyspark.ml.classification import MultilayerPerceptronClassifier
from pyspark.ml.functions import array_to_vector, vector_to_array
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from scipy.stats import mannwhitneyu
from xgboost.spark import SparkXGBClassifier

from benchmarks.speed.measurement import CORE_COUNT, measure_usage
from benchmarks.speed.synthetic_log import CATEGORY_COUNT, SMALL_LOG
from coldlift import pipeline
from coldlift.config.dates import MIN_DATE
from coldlift.engine import predictor
from coldlift.model.columns import COUNT_COLUMNS
from coldlift.pipeline.context import load_trained_context
from coldlift.store.warehouse import Warehouse
from coldlift.transforms.examples import build_head_examples, label_events
from coldlift.transforms.scoring import add_pair_scores


def run_benchmark(spark: SparkSession, output_directory: Path, scale: float) -> None:
    """Train on `SMALL_LOG`, whatever the `scale`."""
    config, run_date = SMALL_LOG.write_inputs(spark, output_directory / "small"), SMALL_LOG.first_run_date
    for job in ("ingest", "train"):  # so that it is timed in a warm JVM, as the baselines are
        pipeline.run_job(job, config, run_date, spark=spark)
    with measure_usage() as usage:
        pipeline.run_job("train", config, run_date, spark=spark)
    context = load_trained_context(config, Warehouse(spark, config.warehouse), run_date)
    test_days = range(SMALL_LOG.day_count, SMALL_LOG.day_count + 7)
    test_events = reduce(DataFrame.union, (SMALL_LOG.generate_events(spark, day) for day in test_days))
    pairs = predictor.join_model_inputs(context, nw.from_native(test_events))
    scores = add_pair_scores(pairs, predictor.get_current_model(context)).to_native()
    print("| | Seconds | AUC | On cold items |")
    _print_result("Coldlift", usage.seconds, scores.withColumnRenamed("cold_score", "score"))

    sources = predictor.read_feature_sources(context, MIN_DATE)
    training_rows = build_head_examples(label_events(sources.events, sources.items, config), sources, [])
    users, items = predictor.read_user_inputs(context), predictor.read_item_inputs(context)
    test_rows = test_events.join(users.to_native(), "user_id").join(items.to_native(), "item_id")
    test_features = _build_features(test_rows)
    layer_sizes = [len(test_features.first().features), 64, 32, 2]
    estimators = {
        "MLlib perceptron, 64-32, 30 iterations": MultilayerPerceptronClassifier(
            labelCol="click", layers=layer_sizes, maxIter=30, seed=0
        ),
        "xgboost.spark, 100 trees": SparkXGBClassifier(
            label_col="click", num_workers=CORE_COUNT, learning_rate=0.1, verbose=False
        ),
    }
    for name, estimator in estimators.items():
        with measure_usage() as usage:
            features = _build_features(training_rows.to_native()).repartition(CORE_COUNT)
            model = Pipeline(stages=[estimator]).fit(features)
        scores = model.transform(test_features).withColumn("score", vector_to_array("probability")[1])
        _print_result(name, usage.seconds, scores)


def _build_features(rows: DataFrame) -> DataFrame:
    """Return `item_id`, `click`, and the baselines' vector of `features`."""
    categories = [F.col("user_labels")[0], F.col("item_labels")[0]]
    ctr_columns = [("user_clicks", "user_exposures"), ("natural_clicks", "natural_exposures")]
    features = [
        *(category == f"c{index}" for category in categories for index in range(CATEGORY_COUNT)),
        categories[0] == categories[1],
        *(F.log((F.col(clicks) + 1) / (F.col(exposures) + 13) * 13) for clicks, exposures in ctr_columns),
        *(F.log1p(name) / 10 for name in COUNT_COLUMNS),
        F.col("user_numbers")[0] / 50,
        F.col("item_numbers")[0],
    ]
    vector = array_to_vector(F.array(*(feature.cast("double") for feature in features)))
    return rows.select("item_id", "click", vector.alias("features"))


def _print_result(model_name: str, seconds: float, scores: DataFrame) -> None:
    """Print a table row with the AUC of `scores`, on all items and on cold ones."""
    is_cold = F.substring("item_id", 2, 20).cast("bigint") >= SMALL_LOG.warm_item_count
    rows, aucs = scores.select("click", "score", is_cold.alias("is_cold")).toArrow().to_pandas(), []
    for subset in (rows, rows[rows["is_cold"]]):
        positives, negatives = (np.asarray(subset["score"][subset["click"] == label]) for label in (1, 0))
        aucs.append(mannwhitneyu(positives, negatives).statistic / len(positives) / len(negatives))
    print(f"| {model_name} | {seconds:.0f} | {aucs[0]:.4f} | {aucs[1]:.4f} |", flush=True)
