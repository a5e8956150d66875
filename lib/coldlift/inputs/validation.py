"""Counting the accepted and rejected rows of an input, and enforcing `quality.max_rejected_share`."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from coldlift.config.base import replace_unprintable
from coldlift.config.inputs import REJECTED_DIGEST_SQL
from coldlift.config.settings import QualityConfig
from coldlift.engine.inputs import RowCounts
from coldlift.errors import DataError


def count_rows(rows: DataFrame) -> RowCounts:
    """Count the parsed `rows` with and without a rejection `reason`, and the duplicates in `copies`."""
    sample_row = F.min(F.when(F.col("reason").isNotNull(), F.col("row"))).alias("row")
    repeated = F.sum(F.col("copies") - 1 if "copies" in rows.columns else F.lit(0)).alias("repeated")
    groups = rows.groupBy("reason").agg(F.count("*").alias("size"), repeated, sample_row).collect()
    rejections = [group for group in groups if group.reason]
    top_group = min(rejections, key=lambda group: (-group.size, group.reason), default=None)
    return RowCounts(
        sum(group.size for group in groups if not group.reason),
        sum(group.size for group in rejections),
        f"{top_group.reason}, as in {replace_unprintable(top_group.row[:300])}" if top_group else "",
        sum(group.repeated for group in groups),
    )


def select_unreported_rejections(rejected_rows: DataFrame, reported_digests: DataFrame) -> DataFrame:
    """Return the multiset difference of `rejected_rows` and the rows whose `digest` has been reported."""
    columns = ("reason", "row", "user_id", "is_undated")
    current = rejected_rows.selectExpr(*columns, f"{REJECTED_DIGEST_SQL} AS digest", "1 AS sign")
    signed = current.unionByName(
        reported_digests.selectExpr("digest", "-1 AS sign"), allowMissingColumns=True
    )
    copies = F.array_repeat(F.lit(0), F.sum("sign").cast("int")).alias("copies")
    groups = signed.groupBy("digest").agg(*(F.max(name).alias(name) for name in columns), copies)
    return groups.withColumn("copies", F.explode("copies")).select(*columns)


def check_rejected_share(config_key: str, row_counts: RowCounts, quality_config: QualityConfig) -> list[str]:
    """Raise `DataError` if over `max_rejected_share` of the rows are rejected. Return a warning for fewer."""
    total_count, limit = row_counts.accepted + row_counts.rejected, quality_config.max_rejected_share
    summary = f"{config_key}: {row_counts.rejected:,} of {total_count:,} rows rejected"
    if row_counts.rejected > limit * total_count:
        raise DataError(
            f"{summary}, more than quality.max_rejected_share ({limit:g}) allows. Fix those rows, or raise "
            f"that limit for one run with --set. Most often, {row_counts.top_rejection_reason}"
        )
    return [f"{summary}. Most often, {row_counts.top_rejection_reason}"] if row_counts.rejected else []
