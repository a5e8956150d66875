"""How `evaluate` splits the log: hidden items, walk-forward windows, and the phase of each prediction."""

from datetime import date, timedelta
from typing import NamedTuple

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from coldlift.config import Config
from coldlift.model.kernel import SCORE_COLUMNS
from coldlift.model.metrics import PHASE_1_EVENT_COUNT
from coldlift.model.spec import ModelSpec
from coldlift.model.training.sampling import compute_rows_per_shard
from coldlift.transforms.training import compute_shard_count

_HIDDEN_ITEM_MODULUS = 5


class SplitSizes(NamedTuple):
    """The number of events that the foundation and the head train on, and that each test day has."""

    foundation_row_count: int
    head_row_count: int
    test_row_counts: dict[date, int]
    last_event_date: date | None


class EvaluationWindow(NamedTuple):
    """The days from `start_date` to `end_date`, exclusive, that the shards process between two merges."""

    start_date: date
    end_date: date
    shard_count: int


def is_hidden_item(seed: int) -> Column:
    """Whether the first 8 hexadecimal digits of the MD5 of `seed:item_id` are a multiple of 5."""
    digits = F.substring(F.md5(F.concat(F.lit(f"{seed}:"), "item_id")), 1, 8)
    return F.conv(digits, 16, 10).cast("bigint") % _HIDDEN_ITEM_MODULUS == 0


def drop_later_day_duplicates(events: DataFrame) -> DataFrame:
    """Drop repeats of an `event_id` on a later day, which would leak their click into the earlier day."""
    first_time = F.min("event_time").over(Window.partitionBy("user_id", "item_id", "event_id"))
    is_first_day = F.col("event_id").isNull() | (F.to_date("event_time") == F.to_date(first_time))
    return events.withColumn("is_first_day", is_first_day).where("is_first_day").drop("is_first_day")


def count_split_rows(rows: DataFrame, test_start_date: date) -> SplitSizes:
    """Count labelled `rows`, in which `cold` marks the hidden items."""
    groups = rows.groupBy("cold", "day").count().collect()
    hidden_counts = {day: count for is_hidden, day, count in groups if is_hidden}
    visible_counts = {day: count for is_hidden, day, count in groups if not is_hidden}
    return SplitSizes(
        foundation_row_count=sum(count for day, count in visible_counts.items() if day < test_start_date),
        head_row_count=sum(count for day, count in hidden_counts.items() if day < test_start_date),
        test_row_counts={day: count for day, count in hidden_counts.items() if day >= test_start_date},
        last_event_date=max(hidden_counts | visible_counts, default=None),
    )


def build_evaluation_windows(
    row_counts_by_date: dict[date, int], spec: ModelSpec, config: Config
) -> list[EvaluationWindow]:
    """Several shards are merged after each day, as in `train`. A single shard takes as many days as fit."""
    windows: list[EvaluationWindow] = []
    window_row_count = 0
    for day, row_count in sorted(row_counts_by_date.items()):
        shard_count = compute_shard_count(row_count, spec, config)
        window_row_count += row_count
        fits_in_shard = window_row_count <= compute_rows_per_shard(spec)
        if windows and windows[-1].shard_count == shard_count == 1 and fits_in_shard:
            windows[-1] = windows[-1]._replace(end_date=day + timedelta(1))
        else:
            windows.append(EvaluationWindow(day, day + timedelta(1), shard_count))
            window_row_count = row_count
    return windows


def add_prediction_phase(walk_forward_rows: DataFrame, examples: DataFrame) -> DataFrame:
    """Return the predictions in `walk_forward_rows` with `phase`. `examples` has their items' events."""
    keys = ["item_id", "event_time", "user_id"]
    event_number = F.row_number().over(Window.partitionBy("item_id").orderBy("event_time", "user_id"))
    numbered = examples.select(*keys, event_number.alias("event_number"))
    phase_1_events = numbered.where(F.col("event_number") <= PHASE_1_EVENT_COUNT).select(*keys).distinct()
    predictions = walk_forward_rows.where(F.col("part").isNull()).select(*keys, "click", *SCORE_COLUMNS)
    return predictions.join(phase_1_events.withColumn("phase", F.lit(1)), keys, "left").fillna(2, "phase")
