"""The distributed global rank on Spark, alone and as `potentials` uses it."""

import narwhals as nw
import numpy as np
import pytest
from chispa import assert_df_equality
from pyspark.sql import Window
from pyspark.sql import functions as F

from coldlift.engine.jobs.potentials import assign_ranks_and_stages
from coldlift.transforms.frames import spark_rank


@pytest.fixture(params=[1000, 40], ids=["one range", "many ranges"])
def range_size(request, monkeypatch):
    monkeypatch.setattr(spark_rank, "MAX_ROWS_PER_RANGE", request.param)


def create_potentials(spark, p40_values):
    rows = [(f"i{index}", p40, 1.0) for index, p40 in enumerate(p40_values)]
    return spark.createDataFrame(rows, "item_id string, p40 double, p95 double")


def test_ranks_equal_cume_dist_with_many_ties(spark, range_size):
    p40_values = [0.5] * 100 + np.random.default_rng(0).random(200).round(2).tolist()
    potentials = create_potentials(spark, p40_values).repartition(3)
    expected_rank = F.round(100 * F.cume_dist().over(Window.orderBy("p40")), 9)
    expected = potentials.select("item_id", expected_rank.alias("rank"))
    ranked = assign_ranks_and_stages(nw.from_native(potentials), 300, (70, 90)).to_native()
    actual = ranked.select("item_id", F.round("rank", 9).alias("rank"))
    assert_df_equality(actual, expected, ignore_row_order=True, ignore_nullable=True)


def test_tied_items_share_the_top_rank_but_not_the_top_stage(spark, range_size):
    potentials = nw.from_native(create_potentials(spark, [0.1] * 10 + [0.2] * 90))
    ranked = assign_ranks_and_stages(potentials, 100, (70, 90)).to_native()
    assert set(map(tuple, ranked.select("p40", "rank", "stage").collect())) == {(0.1, 10, 1), (0.2, 100, 1)}


def test_a_null_key_has_a_null_rank_and_is_not_counted(spark, range_size):
    potentials = create_potentials(spark, [None, 0.3, 0.3, None] + [0.9] * 98)
    ranked = spark_rank.add_global_rank(potentials, "p40", 100)
    actual = set(map(tuple, ranked.select("p40", "below", "at_or_below").collect()))
    assert actual == {(None, None, None), (0.3, 0, 2), (0.9, 2, 100)}


def test_the_rows_of_a_frequent_key_are_not_shuffled_into_one_partition(spark, monkeypatch):
    monkeypatch.setattr(spark_rank, "MAX_ROWS_PER_RANGE", 40)
    rows = spark.range(0, 400, numPartitions=4).withColumn("key", F.greatest(F.col("id") % 100, F.lit(59)))
    tied_rows = spark_rank.add_global_rank(rows, "key", 400).where("key = 59")
    assert [row[1] for row in tied_rows.groupBy(F.spark_partition_id()).count().collect()] == [60] * 4
