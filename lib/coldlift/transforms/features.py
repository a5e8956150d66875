"""The daily snapshots of items and users, and the predicates on an item's age."""

from datetime import date, timedelta

import narwhals as nw

from coldlift.config.dates import MIN_DATE
from coldlift.model.columns import ITEM_COUNT_COLUMNS, USER_COUNT_COLUMNS
from coldlift.transforms.counts import filter_counts
from coldlift.transforms.frames import Frame, add_epoch, add_local_date, join_outer, union_frames

MIN_EXPOSURES_BEFORE_LAUNCH = 20  # fewer may be previews

_FEATURE_TYPES = {
    "tokens": nw.Int32(),
    "numbers": nw.Float64(),
    "labels": nw.String(),
    "vector": nw.Float32(),
}
_MIN_EPOCH_DAY = -(2**30)


def build_item_snapshot(
    previous_snapshot: Frame,
    catalog_rows: Frame,
    counts: Frame,
    run_date: date,
    is_first_run: bool,
    timezone: str,
    log_start_date: date = MIN_DATE,
) -> Frame:
    """Return the `item_features` of `run_date`, given the new `counts` since `previous_snapshot`.

    An item that is not in `catalog_rows` keeps its counts and is not available. The launch date is that of
    `launched_at`, unless the item had exposures before it, as when it is relisted. Without `launched_at`,
    it is the date of the first event since `log_start_date`, or else the date when the item was added.
    """
    catalog = add_local_date(catalog_rows, "stated_date", "launched_at", timezone)
    catalog = add_epoch(catalog, "stated_day", "stated_date", "d").with_columns(listed=nw.lit(True))
    rows = join_outer(_accumulate_item_counts(previous_snapshot, counts, log_start_date), catalog, "item_id")

    stated_date, is_listed = nw.col("stated_date"), ~nw.col("listed").is_null()
    includes_history = (nw.col("launched_on") < stated_date) | (stated_date > run_date)
    threshold_day = nw.when(includes_history).then("total_threshold_day").otherwise("new_threshold_day")
    was_shown = threshold_day + 1 < nw.col("stated_day")  # the log's time zone may differ from the catalog's
    earliest_date = nw.min_horizontal("launched_on", "first_event_date", nw.lit(run_date))
    is_added = is_listed & nw.col("was_listed").is_null() & nw.lit(not is_first_run)
    items = rows.select(
        *("item_id", "seller_id", *list_catalog_feature_columns("item")),
        *(name for name in ("eligible", "paused") if name in catalog_rows.collect_schema()),
        nw.col(*ITEM_COUNT_COLUMNS).fill_null(0),
        category=nw.when(is_listed).then("category").otherwise("last_category"),
        listed=is_listed,
        available=is_listed & nw.col("available").fill_null(True),
        launched_on=nw.coalesce(
            nw.when(was_shown).then(earliest_date).otherwise(stated_date),
            "launched_on",
            "first_event_date",
            nw.when(is_added).then(nw.lit(run_date)),
        ),
    )
    exposures, clicks = nw.col("natural_exposures"), nw.col("natural_clicks")
    return add_category_sums(items, items, category_exposures=exposures, category_clicks=clicks)


def _accumulate_item_counts(previous_snapshot: Frame, counts: Frame, log_start_date: date) -> Frame:
    """Return each item's total counts, and the days since 1970 when it had `MIN_EXPOSURES_BEFORE_LAUNCH`.

    `new_threshold_day` considers `counts` alone, and `total_threshold_day` `previous_snapshot` too.
    """
    history = previous_snapshot.select(
        *("item_id", "launched_on", *ITEM_COUNT_COLUMNS),
        was_listed=nw.col("listed"),
        last_category=nw.col("category"),
        epoch_day=nw.lit(_MIN_EPOCH_DAY),
        total_exposures=nw.col("natural_exposures") + nw.col("boost_exposures"),
        new_exposures=nw.lit(0),
    )
    is_logged = nw.col("day") >= log_start_date
    exposures = nw.when(is_logged).then("exposures").otherwise(0)
    new_counts = add_epoch(filter_counts(counts, "item"), "epoch_day", "day", "d").select(
        *("item_id", "epoch_day", *ITEM_COUNT_COLUMNS),
        first_event_date=nw.when(is_logged).then("day"),
        total_exposures=exposures,
        new_exposures=exposures,
    )
    running_totals = (
        nw.col("total_exposures", "new_exposures").cum_sum().over("item_id", order_by="epoch_day")
    )
    threshold_days = {
        f"{scope}_threshold_day": nw.when(nw.col(f"{scope}_exposures") >= MIN_EXPOSURES_BEFORE_LAUNCH).then(
            "epoch_day"
        )
        for scope in ("total", "new")
    }
    rows = union_frames(history, new_counts).with_columns(running_totals).with_columns(**threshold_days)
    minimum_columns = "launched_on", "was_listed", "last_category", "first_event_date", *threshold_days
    return rows.group_by("item_id").agg(
        **{name: nw.col(name).min() for name in minimum_columns},
        **{name: nw.col(name).sum() for name in ITEM_COUNT_COLUMNS},
    )


def build_user_snapshot(previous_snapshot: Frame, catalog_rows: Frame | None, counts: Frame) -> Frame:
    """Return the `user_features` of every user who has had an event, or is in `catalog_rows`."""
    history = previous_snapshot.drop_nulls("last_seen").select("user_id", "last_seen", *USER_COUNT_COLUMNS)
    new_names = {"day": "last_seen", "exposures": "user_exposures", "clicks": "user_clicks"}
    new_counts = filter_counts(counts, "user").select("user_id", *new_names).rename(new_names)
    sums = {name: nw.col(name).sum() for name in USER_COUNT_COLUMNS}
    users = (
        union_frames(history, new_counts).group_by("user_id").agg(last_seen=nw.col("last_seen").max(), **sums)
    )
    if catalog_rows is None:
        nulls = {f"user_{name}": nw.lit(None, nw.List(dtype)) for name, dtype in _FEATURE_TYPES.items()}
        return users.with_columns(**nulls)
    features = catalog_rows.select("user_id", *list_catalog_feature_columns("user"))
    return join_outer(users, features, "user_id").with_columns(nw.col(*USER_COUNT_COLUMNS).fill_null(0))


def list_catalog_feature_columns(entity_type: str) -> tuple[str, ...]:
    """Return the feature columns that come from the "item" or "user" catalog."""
    return tuple(f"{entity_type}_{name}" for name in _FEATURE_TYPES)


def add_category_sums(items: Frame, category_members: Frame, **sums: nw.Expr) -> Frame:
    """Add to `items` the sum of each expression of `sums` over the `category_members` of their category."""
    groups = category_members.with_columns(build_category_key()).group_by("group")
    totals = groups.agg(**{name: values.sum() for name, values in sums.items()})
    rows = items.with_columns(build_category_key()).join(totals, on="group", how="left")
    return rows.drop("group").with_columns(nw.col(*sums).fill_null(0))


def build_category_key() -> nw.Expr:
    """Return `category` as a join key named `group`. Items without a category form one group."""
    return nw.col("category").fill_null("").alias("group")


def add_item_age(rows: Frame, max_age_days: int) -> Frame:
    """Add `age_days`, from `launched_on` to `day`, and `cold`: whether it is under `max_age_days`."""
    rows = add_epoch(add_epoch(rows, "age_days", "day", "d"), "launch_day", "launched_on", "d")
    age_days = nw.col("age_days") - nw.col("launch_day")
    return rows.with_columns(age_days, cold=(age_days < max_age_days).fill_null(False)).drop("launch_day")


def is_cold(run_date: date, max_age_days: int) -> nw.Expr:
    """Whether `launched_on` is fewer than `max_age_days` before `run_date`, or after it."""
    return (nw.col("launched_on") > run_date - timedelta(max_age_days)).fill_null(False)


def is_launched_cold_item(run_date: date, max_age_days: int) -> nw.Expr:
    return is_cold(run_date, max_age_days) & (nw.col("launched_on") <= run_date)


def is_trial_candidate(run_date: date, max_age_days: int) -> nw.Expr:
    return nw.col("available") & nw.col("eligible") & is_launched_cold_item(run_date, max_age_days)
