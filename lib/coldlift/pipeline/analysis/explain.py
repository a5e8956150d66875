"""`explain`: one item's attributes, potential, trial and deliveries, as the fields of `explain --json`."""

from datetime import date, timedelta
from functools import partial
from operator import itemgetter
from typing import Any, TypedDict, cast

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from coldlift.config import Config
from coldlift.engine.context import RunContext
from coldlift.errors import DataError
from coldlift.model.columns import ITEM_COUNT_COLUMNS
from coldlift.pipeline.context import load_published_context, open_warehouse
from coldlift.policy import RECENT_DAYS
from coldlift.schemas.fields import get_fields
from coldlift.store import tables
from coldlift.store.run_history import ONE_DAY
from coldlift.store.spark_errors import translate_spark_errors
from coldlift.store.tables import Table


class ItemAttributes(TypedDict):
    category: str | None
    seller_id: str | None
    launched_on: date | None
    listed: bool
    available: bool
    eligible: bool | None
    paused: bool | None


class Potential(TypedDict):
    date: date
    p40: float
    p95: float
    rank: float
    stage: int


class Trial(TypedDict):
    """The item's row of `item_state`, without its keys and `status`."""

    stage: int
    budget: int
    spent: int
    clicks: int
    stage_exposures: int
    stage_clicks: int
    target: int
    gamma: float | None
    min_exposures: int
    rule: str | None
    queued_on: date | None
    enrolled_on: date | None
    admitted_on: date | None
    entered_on: date | None
    deadline: date | None
    ended_on: date | None
    extended: bool
    shadow: bool
    excess: int | None
    unlogged: int | None


class QueuePosition(TypedDict):
    waiting: int
    better_ranked: int


class Price(TypedDict):
    halt: str | None
    floor: float
    reach: float


class Transition(TypedDict):
    """A row of `transitions`, followed by the item's potential and trial state on that date."""

    date: date
    action: str
    from_stage: int
    to_stage: int
    exposures: int
    clicks: int
    benchmark_ctr: float | None
    threshold: float | None
    reason: str | None
    p40: float | None
    p95: float | None
    rank: float | None
    budget: int | None
    deadline: date | None
    shadow: bool | None


class DailyDelivery(TypedDict):
    day: date
    target: int
    natural_exposures: int
    natural_clicks: int
    boost_exposures: int
    boost_clicks: int


class Explanation(ItemAttributes):
    item_id: str
    date: date
    status: str | None
    potential: Potential | None  # the most recent
    trial: Trial | None
    queue: QueuePosition | None
    price: Price | None  # in the most recent slot
    verdicts: list[Transition]
    delivery: list[DailyDelivery]


def explain(
    config: Config, item_id: object, day: date | str | None = None, *, spark: SparkSession | None = None
) -> Explanation:
    """Return an item's trial status, and the history that led to it.

    Args:
        config: From `coldlift.config.load`.
        item_id: The item's id. It is converted to a string.
        day: The last day to include: a date, an ISO date, or "yesterday". By default the newest complete day.
        spark: The session to use. By default the active one, or a new local one.

    Returns:
        The fields of `coldlift explain --json`, with dates as `datetime.date`.

    Raises:
        ColdliftError: `day` is not published, or `item_id` is in neither the catalog nor the log.
    """
    with open_warehouse(config, spark) as warehouse, translate_spark_errors("explain failed"):
        return _explain_item(load_published_context(config, warehouse, day), str(item_id).strip())


def _explain_item(context: RunContext, item_id: str) -> Explanation:
    def read_history(table: Table) -> DataFrame:
        return context.read_date_range(table, context.first_date, context.date).to_native()

    def collect_item_rows(rows: DataFrame) -> list[Any]:
        return [row.asDict() for row in rows.where(F.col("item_id") == item_id).drop("item_id").collect()]

    items = context.read_partition(tables.ITEM_FEATURES).to_native()
    prices = context.read_partition(tables.PRICES).to_native()
    prices = prices.where(F.col("edition") == F.lit(context.record.edition))
    queries = (
        items.select("item_id", *get_fields(ItemAttributes)),
        *map(read_history, (tables.POTENTIALS, tables.ITEM_STATE, tables.TRANSITIONS)),
        read_history(tables.COUNTS).where(F.col("level") == "item").withColumnRenamed("id", "item_id"),
        prices.select("item_id", F.unix_seconds("slot").alias("slot"), *get_fields(Price)),
    )
    attribute_rows, potential_rows, state_rows, transitions, counts, slots = context.run_tasks(
        *(partial(collect_item_rows, query) for query in queries)
    )
    if not attribute_rows:
        raise DataError(
            f"No item {item_id!r} was in the catalogue or the log by {context.date}. "
            f"An example of a valid item_id is {items.agg(F.min('item_id')).collect()[0][0]!r}."
        )
    potentials, states = ({row["date"]: row for row in rows} for rows in (potential_rows, state_rows))
    for row in transitions:
        row |= {name: potentials.get(row["date"], {}).get(name) for name in ("p40", "p95", "rank")}
        row |= {name: states.get(row["date"], {}).get(name) for name in ("budget", "deadline", "shadow")}
    state, price = states.get(context.date), max(slots, key=itemgetter("slot"), default=None)
    status = state["status"] if state else None
    attributes: ItemAttributes = attribute_rows[0]
    return {
        "item_id": item_id,
        "date": context.date,
        **attributes,
        "status": status,
        "potential": potentials[max(potentials)] if potentials else None,
        "trial": state and cast(Trial, {name: state[name] for name in get_fields(Trial)}),
        "queue": _find_queue_position(context, potentials[context.date]) if status == "queued" else None,
        "price": price and cast(Price, {name: price[name] for name in get_fields(Price)}),
        "verdicts": sorted(transitions, key=itemgetter("date")),
        "delivery": _list_deliveries(context, states, counts),
    }


def _find_queue_position(context: RunContext, potential: Potential) -> QueuePosition:
    queue = context.read_partition(tables.ITEM_STATE).to_native().where(F.col("status") == "queued")
    queue = queue.join(context.read_partition(tables.POTENTIALS).to_native(), "item_id", "inner")
    (counts,) = queue.agg(F.count("*"), F.count_if(F.col("rank") > potential["rank"])).collect()
    return {"waiting": counts[0], "better_ranked": counts[1]}


def _list_deliveries(
    context: RunContext, trials: dict[date, Trial], counts: list[Any]
) -> list[DailyDelivery]:
    """Sum the item's rows of `counts` by day, for `stages.max_age_days` plus a week from its first trial row.

    If `trials` is empty, the result covers the last week.
    """
    first_day = min(trials) + ONE_DAY if trials else context.date - timedelta(RECENT_DAYS - 1)
    day_count = min((context.date - first_day).days + 1, context.config.stages.max_age_days + RECENT_DAYS)
    targets = {run_date + ONE_DAY: trial["target"] for run_date, trial in trials.items()}
    deliveries = [
        {"day": day, "target": targets.get(day, 0)}
        | {name: sum(row[name] for row in counts if row["day"] == day) for name in ITEM_COUNT_COLUMNS}
        for day in (first_day + timedelta(offset) for offset in range(day_count))
    ]
    return cast(list[DailyDelivery], deliveries)
