"""`score`, against `mlflow.pyfunc.spark_udf` with the same model. Both join features and write to Delta."""

import tempfile
from pathlib import Path

import mlflow
import narwhals as nw
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from benchmarks.speed.measurement import measure_usage
from benchmarks.speed.synthetic_log import SMALL_LOG, prepare_trained_context
from coldlift import pipeline
from coldlift.engine import predictor
from coldlift.model.columns import list_pair_columns
from coldlift.store import tables
from coldlift.tracking.model_export import save_mlflow_model

PAIR_COUNT = 1_000_000  # every user of `SMALL_LOG` with every cold item


def run_benchmark(spark: SparkSession, output_directory: Path, scale: float) -> None:
    context, pair_count = prepare_trained_context(spark, output_directory), round(PAIR_COUNT * scale)
    model, pair_index = predictor.get_current_model(context), F.col("id")
    pairs_path, udf_scores_path = str(output_directory / "pairs"), str(output_directory / "udf_scores")
    ids = {
        "user_id": F.concat(F.lit("u"), pair_index % SMALL_LOG.user_count),
        "item_id": F.concat(
            F.lit("i"), SMALL_LOG.warm_item_count + F.floor(pair_index / SMALL_LOG.user_count)
        ),
    }
    spark.range(pair_count).withColumns(ids).drop("id").write.mode("overwrite").parquet(pairs_path)
    pairs = spark.read.parquet(pairs_path)

    with tempfile.TemporaryDirectory() as staging_directory:
        model_path = str(save_mlflow_model(model, Path(staging_directory)))
        udf = mlflow.pyfunc.spark_udf(spark, model_path, "foundation_score double, cold_score double")

        def score_with_coldlift(rows: DataFrame) -> None:
            pipeline.score_pairs(context.config, context.date, rows, spark=spark)

        def score_with_udf(rows: DataFrame) -> None:
            features = predictor.join_model_inputs(context, nw.from_native(rows)).to_native()
            # MLflow rejects a null list, and the model treats an omitted embedding as that of a new item.
            input_columns = [name for name in list_pair_columns(model.spec) if name != "item_embedding"]
            scores = features.select("user_id", "item_id", udf(F.struct(*input_columns)).alias("scores"))
            scores = scores.select("user_id", "item_id", "scores.*")
            scores.write.format("delta").mode("overwrite").save(udf_scores_path)

        durations = []
        for score_pairs in (score_with_coldlift, score_with_udf):
            score_pairs(pairs.where(F.col("item_id") == f"i{SMALL_LOG.warm_item_count}"))  # warm-up
            with measure_usage() as usage:
                score_pairs(pairs)
            durations.append(usage.seconds)

    udf_scores = spark.read.format("delta").load(udf_scores_path).withColumnRenamed("cold_score", "udf_score")
    joined = context.read_partition(tables.SCORES).to_native().join(udf_scores, ["user_id", "item_id"])
    assert joined.where(F.abs(F.col("cold_score") - F.col("udf_score")) < 1e-6).count() == pair_count
    seconds, udf_seconds = durations
    print(
        f"{pair_count:,} pairs: Coldlift {seconds:.1f} s, spark_udf {udf_seconds:.1f} s. "
        f"Speedup: {udf_seconds / seconds:.1f}"
    )
