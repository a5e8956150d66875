"""The sample of users on which potentials are scored."""

import narwhals as nw
from pyspark.sql import functions as F

from coldlift.engine.jobs.potentials import sample_users


def sample_user_ids(users, seed):
    return {row.user_id for row in sample_users(nw.from_native(users), 50, seed).to_native().collect()}


def test_the_user_sample_depends_on_ids_and_seed_and_not_on_partitioning(spark):
    users = spark.range(500).select(F.col("id").cast("string").alias("user_id"))
    assert len(sample_user_ids(users, 0)) == 50
    assert sample_user_ids(users, 0) == sample_user_ids(users.repartition(7), 0) != sample_user_ids(users, 1)
