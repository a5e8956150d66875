"""`pause` and `resume`, and their effect on serving and on trials."""

from datetime import UTC, datetime, timedelta

import pytest

from coldlift import cli, pipeline
from coldlift.errors import ColdliftError, StateError
from coldlift.serving import Booster
from coldlift.store import tables
from coldlift.store.warehouse import Warehouse, create_dataframe
from warehouse_reader import (
    delete_run_date,
    get_cold_item_ids,
    read_input_items,
    read_stored_table,
    read_table_versions,
)

MIDNIGHT = datetime(2026, 3, 8, tzinfo=UTC)  # the end of the demo's last day


def test_a_pause_applies_from_the_next_refresh_until_resume(
    spark, config_path, load_config, demo_dates, capsys
):
    config = load_config()
    trial_ids = read_stored_table(config, "curves", demo_dates[-1])["item_id"]
    prices = read_input_items(config).loc[trial_ids, "price"]
    is_expensive = prices > prices.median()
    condition = f"price > {prices.median()}"
    slot_times = (MIDNIGHT + timedelta(minutes=minute) for minute in (15, 30, 45))

    def decide_trial_items(booster):
        return booster.decide("anyone", prices.index, [1.0] * len(prices))

    def serve_next_slot(slot_config):
        """Return whether each trial item is paused, and whether the plan `ads` has a nonzero bias."""
        slot_start = pipeline.pace_slot(slot_config, next(slot_times), spark=spark).slot_start
        booster = Booster(slot_config.warehouse, refresh_seconds=None, clock=lambda: slot_start)
        explanations = decide_trial_items(booster).explain()
        plan_slots = read_stored_table(slot_config, "plan_slots")
        ads_bias = plan_slots.query("plan == 'ads' and slot == @slot_start")["bias"].item()
        return [line.endswith("it is paused") for line in explanations], ads_bias != 0

    running_booster = Booster(config.warehouse, refresh_seconds=None, clock=lambda: MIDNIGHT)
    cli.main(["pause", f"--config={config_path}", f"--where={condition}", "--reason=recall"])
    assert f"the items where {condition} (recall)" in capsys.readouterr().out
    running_booster.refresh()
    assert (decide_trial_items(running_booster).halts == "paused").tolist() == is_expensive.tolist()
    assert serve_next_slot(config) == (is_expensive.tolist(), True)

    missing_inputs_config = load_config("inputs.items.path=missing.csv", "inputs.events.path=missing")
    pipeline.pause(missing_inputs_config, spark=spark)
    pipeline.resume(config, condition, spark=spark)
    assert serve_next_slot(missing_inputs_config) == ([True] * len(prices), False)

    with pytest.raises(StateError, match="These are paused: everything"):
        pipeline.resume(config, condition, spark=spark)
    pipeline.resume(config, condition, exempt=True, spark=spark)
    assert serve_next_slot(config) == ((~is_expensive).tolist(), False)
    assert pipeline.resume(config, spark=spark).active_commands == []


def test_commands_apply_in_commit_order_and_resume_without_options_ends_only_the_global_pause(
    spark, load_config
):
    config = load_config()
    skewed_time = datetime.now(UTC) + timedelta(minutes=10)
    earlier_commands = [
        {"at": skewed_time, "action": "resume"},
        {"at": skewed_time + timedelta(seconds=1), "action": "pause", "condition": "price > 1"},
    ]
    command_rows = create_dataframe(spark, tables.PAUSES, earlier_commands)
    Warehouse(spark, config.warehouse).append_rows(tables.PAUSES, MIDNIGHT.date(), command_rows)
    results = (
        pipeline.pause(config, spark=spark),
        pipeline.resume(config, spark=spark),
        pipeline.resume(config, all=True, spark=spark),
    )
    conditions = [[command.condition for command in result.active_commands] for result in results]
    assert conditions == [["price > 1", None], ["price > 1"], []]


@pytest.mark.parametrize(
    ("condition", "message"), [("prise > 1", "--where: cannot evaluate"), (" ", "is empty")]
)
def test_an_invalid_condition_is_rejected_and_not_stored(spark, config, load_config, condition, message):
    with pytest.raises(ColdliftError, match=message):
        pipeline.pause(load_config(), condition, spark=spark)
    assert read_table_versions(load_config()) == read_table_versions(config)


@pytest.mark.slow
def test_a_pause_extends_the_deadline_and_neither_paused_nor_ineligible_items_are_admitted(
    spark, load_config, demo_dates
):
    run_date = demo_dates[-1]
    previous_state = read_stored_table(load_config(), "item_state", demo_dates[-2]).set_index("item_id")
    baseline_transitions = read_stored_table(load_config(), "transitions", run_date)
    active_ids = baseline_transitions.query("from_stage > 0 and to_stage > 0")["item_id"].tolist()
    admitted_ids = baseline_transitions.query("action == 'admit'")["item_id"].tolist()
    paused_ids = (active_ids[0], admitted_ids[0])
    ineligible_ids = (active_ids[1], admitted_ids[1])

    config = load_config(f"stages.eligible=item_id not in {ineligible_ids}")
    delete_run_date(config, run_date)
    pipeline.pause(config, f"item_id in {paused_ids}", spark=spark)
    for job in ("ingest", "train", "potentials", "stages"):
        pipeline.run_job(job, config, run_date, spark=spark)

    state = read_stored_table(config, "item_state", run_date).set_index("item_id")
    assert state["status"][[*paused_ids]].tolist() == ["active", "queued"]
    assert state["deadline"][paused_ids[0]] == previous_state["deadline"][paused_ids[0]] + timedelta(1)
    scored_ids = set(read_stored_table(config, "potentials", run_date)["item_id"])
    assert scored_ids == get_cold_item_ids(config, run_date) - {*ineligible_ids}
    reasons = read_stored_table(config, "transitions", run_date).set_index("item_id")["reason"]
    assert reasons[ineligible_ids[0]] == "not eligible"
    assert ineligible_ids[1] not in state.query("status in ('active', 'queued')").index
