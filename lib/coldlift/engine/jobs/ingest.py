"""`ingest`: validate a day's inputs, then record its new events, their counts, and item and user features."""

from functools import partial

import narwhals as nw

from coldlift.config.dates import MIN_DATE
from coldlift.engine.context import JobResult, Metrics, RecordChanges, RunContext
from coldlift.engine.inputs import DailyInputs
from coldlift.engine.jobs.align import validate_alignment_inputs
from coldlift.engine.pauses import mark_paused_items, read_active_pauses
from coldlift.engine.predictor import build_input_spec, build_model_spec
from coldlift.engine.traffic import require_natural_clicks
from coldlift.engine.validation.catalog import check_catalog_size, check_id_match_rates, mark_eligible_items
from coldlift.engine.validation.volume import check_daily_volume, detect_log_start, read_recorded_volumes
from coldlift.policy.pauses import PauseCommand
from coldlift.store import tables
from coldlift.store.run_history import ONE_DAY
from coldlift.transforms import anonymous
from coldlift.transforms.counts import count_item_and_user_events, sum_counts_by_day
from coldlift.transforms.features import build_item_snapshot, build_user_snapshot
from coldlift.transforms.frames import Frame, collect_rows, count_rows, is_empty, union_frames


def run_ingest(context: RunContext) -> JobResult:
    """All validation precedes the first write, so that invalid inputs leave a published date intact."""
    config, is_first_run = context.config, context.date == context.first_date
    inputs, recorded_volumes, active_pauses = context.run_tasks(
        partial(context.backend.inputs.read_day, context),
        partial(read_recorded_volumes, context),
        partial(read_active_pauses, context.backend),
    )
    shortfall, are_clicks_missing = check_daily_volume(context, inputs.event_profile, recorded_volumes)
    warnings = inputs.warnings + ([f"The day is accepted, though it has {shortfall}."] if shortfall else [])
    warnings += check_id_match_rates(inputs.event_profile, inputs.catalogs)
    items, users = inputs.catalogs["item"], inputs.catalogs.get("user")
    previous_items, log_start_date = context.read_previous_partition(tables.ITEM_FEATURES), MIN_DATE
    if is_first_run:
        log_start_date, log_warnings = detect_log_start(inputs.event_profile)
        warnings += log_warnings
    else:
        check_catalog_size(previous_items, items, context.date, config)
    items = _add_paused_flag(
        context, mark_eligible_items(items, config, context.backend.inputs), active_pauses
    )
    input_spec = build_input_spec(config, items, users)
    build_model_spec(input_spec, config)  # raises what `train` would
    changes = inputs.record_changes | RecordChanges(
        input_spec=input_spec.to_json(), is_incomplete=bool(shortfall)
    )
    context = context.apply_result(JobResult(record_changes=changes))
    if context.record.was_published:
        _validate_downstream_inputs(context, inputs.new_events)

    _write_events(context, inputs)
    events = context.read_partition(tables.EVENTS)
    context.write_partition(tables.COUNTS, count_item_and_user_events(events))
    if len(accounts := anonymous.find_anonymous_accounts(context.read_partition(tables.COUNTS))):
        context.write_partition(tables.COUNTS, anonymous.count_events_with_anonymous(events, accounts))

    counts, previous_users = (
        context.read_partition(tables.COUNTS),
        context.read_previous_partition(tables.USER_FEATURES),
    )
    items = build_item_snapshot(
        previous_items, items, counts, context.date, is_first_run, config.timezone, log_start_date
    )
    snapshots = {
        tables.ITEM_FEATURES: items,
        tables.USER_FEATURES: build_user_snapshot(previous_users, users, counts),
    }
    _, daily_totals = context.run_tasks(
        partial(context.write_partitions, snapshots), partial(collect_rows, sum_counts_by_day(counts))
    )
    exposure_count = sum(row["exposures"] for row in daily_totals)
    warnings += anonymous.list_anonymous_warnings(accounts, exposure_count)
    return JobResult(_build_metrics(context, inputs, exposure_count, are_clicks_missing), warnings, changes)


def _add_paused_flag(context: RunContext, items: Frame, active_pauses: list[PauseCommand]) -> Frame:
    if context.record.was_published:  # a later pause must not change what was served
        published = context.read_partition(tables.ITEM_FEATURES).select("item_id", "paused")
        items = items.join(published, on="item_id", how="left")
    else:
        items = mark_paused_items(items, active_pauses, context.backend)
    if active_pauses:
        with context.backend.inputs.translate_condition_errors():
            collect_rows(items.select(nw.max("paused")))
    return items.with_columns(nw.col("paused").fill_null(False))


def _validate_downstream_inputs(context: RunContext, new_events: Frame) -> None:
    """Raise the errors that `stages` and `align` would raise once `new_events` are recorded."""
    start_date = context.recent_start_date
    recorded_events = context.read_since(tables.EVENTS, start_date, context.date - ONE_DAY).drop("date")
    events = union_frames(recorded_events, new_events.filter(nw.col("day") >= start_date))
    click_count = count_rows(events.filter(nw.col("channel") == "natural", nw.col("click") == 1))
    require_natural_clicks(context.config, start_date, context.date, click_count)
    validate_alignment_inputs(context.config, start_date, events)


def _write_events(context: RunContext, inputs: DailyInputs) -> None:
    """Write `events`, and `rejected` if this creates that table or changes its partition."""
    outputs = {tables.EVENTS: inputs.new_events}
    has_rejected = any(counts.rejected for counts in inputs.row_counts.values())
    if (
        has_rejected
        or context.date == context.first_date
        or not is_empty(context.read_partition(tables.REJECTED))
    ):
        outputs[tables.REJECTED] = inputs.rejected_rows
    context.write_partitions(outputs)


def _build_metrics(
    context: RunContext, inputs: DailyInputs, exposure_count: int, are_clicks_missing: bool
) -> Metrics:
    """Accepted events beyond the `exposure_count` that this run recorded count as repeated."""
    metrics: Metrics = {name: counts.accepted for name, counts in inputs.row_counts.items()}
    metrics["events"] = inputs.event_profile.count_run_events(context)
    metrics["rejected"] = sum(counts.rejected for counts in inputs.row_counts.values())
    metrics |= {"events.too_late": inputs.late_event_count, "clicks_missing": int(are_clicks_missing)}
    for name, counts in inputs.row_counts.items():
        metrics |= {
            f"{name}.{part}": getattr(counts, part) for part in ("read", "accepted", "rejected", "repeated")
        }
    metrics["events.repeated"] += metrics["events.accepted"] - exposure_count
    return metrics | {"events.accepted": exposure_count}
