"""`Booster.decide`, `count` and `refresh`, on small Delta tables."""

import hashlib
import queue
import shutil
import subprocess
import sys
import threading
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from deltalake import DeltaTable

import warehouse_reader
from coldlift.errors import ConfigError, DataError
from coldlift.serving import Booster, Reason
from coldlift.serving.loader import SnapshotLoader
from warehouse_builder import (
    BASE_TIME,
    DEFAULT_PRICE_ROW,
    RUN_DATE,
    append_pause,
    create_booster,
    get_offset_time,
    write_prices,
    write_published_run,
    write_run_status,
    write_table_rows,
)

NEXT_DATE = RUN_DATE + timedelta(1)


@pytest.fixture
def warehouse(tmp_path):
    write_published_run(tmp_path)
    write_prices(tmp_path)
    return tmp_path


def decide_lamp(booster, user_id="unknown_user"):
    """Return the reason and the price of the item "lamp", for a bid of 0.3."""
    decision = booster.decide(user_id, ["lamp"], [0.3])
    return Reason(decision.reasons[0]), decision.prices[0]


def test_a_known_user_gets_the_published_factor_and_an_unknown_user_gets_one(warehouse):
    booster = create_booster(warehouse)
    assert (decide_lamp(booster, "0042"), decide_lamp(booster, 42)) == (
        (Reason.UNDER_PRICE, 0.5),
        (Reason.DELIVERED, 0.25),
    )


def test_decide_without_candidates_uses_the_users_published_bids(warehouse):
    booster = create_booster(warehouse, bids=True)
    assert booster.decide(7).explain() == ["lamp is delivered: bid 0.3 beats the price of 0.25"]
    assert booster.decide("0042").explain() == [
        "lamp is not delivered: bid 0.3 does not beat the price of 0.5"
    ]
    assert booster.decide("unknown_user").delivered == []


def test_the_bids_for_one_item_share_one_id_object(warehouse):
    booster = create_booster(warehouse, bids=True)
    assert booster.decide("7").item_ids[0] is booster.decide("0042").item_ids[0]


def test_a_refresh_takes_the_latest_slot_that_has_begun(warehouse):
    booster = create_booster(warehouse)
    write_prices(warehouse, [DEFAULT_PRICE_ROW | {"speed_factor": 4.0}], start_minute=15)
    write_prices(warehouse, [DEFAULT_PRICE_ROW | {"speed_factor": 8.0}], start_minute=30)
    booster.refresh()
    assert (decide_lamp(booster), booster.valid_until) == ((Reason.UNDER_PRICE, 0.5), get_offset_time(45))


def test_a_background_thread_refreshes_until_close(warehouse):
    refresh_threads = queue.Queue()

    class RecordingBooster(Booster):
        def refresh(self):
            super().refresh()
            if self.valid_until == get_offset_time(45):
                refresh_threads.put(threading.current_thread())

    with RecordingBooster(warehouse, refresh_seconds=0.01, clock=lambda: get_offset_time(20)) as booster:
        write_prices(warehouse, start_minute=15)
        thread = refresh_threads.get(timeout=60)
    thread.join(timeout=60)
    assert not thread.is_alive()
    write_prices(warehouse, start_minute=18)
    assert booster.valid_until == get_offset_time(45)


def test_a_day_is_served_once_it_is_complete_and_has_prices(warehouse):
    booster = create_booster(warehouse)
    write_table_rows(warehouse, "user_factors", [{"user_id": "0042", "factor": 4.0}], NEXT_DATE)
    write_run_status(warehouse, "running", NEXT_DATE)
    write_prices(warehouse, start_minute=15, run_date=NEXT_DATE)
    booster.refresh()
    assert decide_lamp(booster, "0042")[1] == 0.5
    write_run_status(warehouse, "complete", NEXT_DATE)
    booster.refresh()
    assert decide_lamp(booster, "0042")[1] == 1.0


def test_a_day_that_is_superseded_while_it_loads_is_not_served(warehouse, monkeypatch):
    def start_rerun(loader, run):
        write_run_status(warehouse, "running", attempt=2)

    monkeypatch.setattr(SnapshotLoader, "_read_views", start_rerun)
    booster = create_booster(warehouse)
    assert "superseded by a rerun" in booster.error
    assert decide_lamp(booster)[0] == Reason.NO_SNAPSHOT


def test_a_failed_refresh_keeps_the_last_valid_snapshot_until_it_expires(warehouse, caplog):
    now = [get_offset_time(20)]
    booster = create_booster(warehouse, clock=lambda: now[0])
    (warehouse / "prices").rename(warehouse / "moved")
    booster.refresh()
    assert booster.error in caplog.messages[-1]
    assert "no table prices. If it was lost, restore it" in booster.error
    assert decide_lamp(booster)[0] == Reason.DELIVERED
    now[0] = get_offset_time(30)
    assert decide_lamp(booster)[0] == Reason.EXPIRED


def test_a_missing_warehouse_boosts_nothing_until_it_appears(tmp_path):
    booster = create_booster(tmp_path)
    assert booster.error
    assert booster.decide("u", ["lamp"], [0.3]).explain() == [
        "lamp is not delivered: no prices have been loaded"
    ]
    write_published_run(tmp_path)
    write_prices(tmp_path)
    booster.refresh()
    assert (booster.error, decide_lamp(booster)[0]) == (None, Reason.DELIVERED)


def test_shadow_mode_boosts_nothing(warehouse):
    write_prices(warehouse, start_minute=15, valid_minutes=0)
    assert decide_lamp(create_booster(warehouse))[0] == Reason.SHADOW


def test_explain_gives_the_halt_reason(warehouse):
    write_prices(warehouse, [DEFAULT_PRICE_ROW | {"remaining": 0, "halt": "unavailable"}], start_minute=15)
    assert create_booster(warehouse).decide("u", ["lamp"], [0.3]).explain() == [
        "lamp is not delivered: it is unavailable"
    ]


def test_count_halts_an_item_at_its_budget_and_persists_across_writes_to_other_slots(warehouse):
    booster = create_booster(warehouse)
    booster.count(["lamp"] * 79 + ["sofa"])
    assert decide_lamp(booster)[0] == Reason.DELIVERED
    booster.count(["lamp"])
    write_prices(warehouse, start_minute=-1440, run_date=RUN_DATE - timedelta(1))
    booster.refresh()
    assert decide_lamp(booster)[0] == Reason.HALTED


def test_a_rerun_day_is_served_as_published_until_it_has_new_prices(warehouse):
    booster = create_booster(warehouse)

    def get_prices():
        booster.refresh()
        return [decide_lamp(instance, "0042")[1] for instance in (booster, create_booster(warehouse))]

    write_run_status(warehouse, "running", attempt=2)
    write_table_rows(warehouse, "user_factors", [{"user_id": "0042", "factor": 4.0}], attempt=2)
    assert get_prices() == [0.5, 0.5]
    write_run_status(warehouse, "complete", attempt=2, edition=2)
    assert get_prices() == [0.5, 0.5]
    write_prices(warehouse, start_minute=15, edition=2)
    assert get_prices() == [1.0, 1.0]
    DeltaTable(warehouse / "prices").delete()
    booster.refresh()
    assert (booster.error, decide_lamp(booster)[0]) == (None, Reason.NO_SNAPSHOT)


def test_repricing_a_slot_does_not_restore_counted_budget(warehouse):
    booster = create_booster(warehouse)
    booster.count(["lamp"] * 80)
    DeltaTable(warehouse / "prices").update(new_values={"remaining": 79})
    booster.refresh()
    assert decide_lamp(booster)[0] == Reason.HALTED


def test_a_forgotten_user_is_dropped_at_the_next_refresh(warehouse):
    booster = create_booster(warehouse, bids=True)
    DeltaTable(warehouse / "bids").delete("user_id = '7'")
    booster.refresh()
    assert [booster.decide(user_id).item_ids for user_id in ("7", "0042")] == [[], ["lamp"]]


def test_a_forgotten_users_views_are_dropped_at_the_next_refresh(warehouse):
    write_table_rows(
        warehouse, "user_factors", [{"user_id": "7", "factor": 1.0}, {"user_id": "8", "factor": 1.0}]
    )
    booster = create_booster(warehouse)
    for user_id in (7, 8):
        booster.count(["lamp"] * 3, user_id=user_id)
    DeltaTable(warehouse / "user_factors").delete("user_id = '7'")
    booster.refresh()
    assert [decide_lamp(booster, user_id)[0] for user_id in (7, 8)] == [
        Reason.DELIVERED,
        Reason.FREQUENCY_CAPPED,
    ]


def test_lost_runs_are_reported_with_the_recovery_step(warehouse):
    booster = create_booster(warehouse)
    shutil.rmtree(warehouse / "runs")
    booster.refresh()
    assert booster.error.endswith("no table runs. If it was lost, restore it from a backup.")


def test_a_table_that_is_created_again_with_the_same_version_is_read_again(warehouse):
    append_pause(warehouse, 1, "resume")
    booster = create_booster(warehouse)
    shutil.rmtree(warehouse / "pauses")
    append_pause(warehouse, 2)
    booster.refresh()
    assert (booster.error, decide_lamp(booster)[0]) == (None, Reason.HALTED)


def test_a_table_that_has_lost_its_rows_is_not_served(warehouse):
    write_run_status(warehouse, "complete", row_counts={"user_factors": 1})
    DeltaTable(warehouse / "user_factors").delete()
    booster = create_booster(warehouse)
    assert "user_factors has lost rows" in booster.error
    assert decide_lamp(booster)[0] == Reason.NO_SNAPSHOT


def test_a_refresh_that_finds_no_commit_lists_and_reads_no_file(warehouse, monkeypatch):
    append_pause(warehouse, 1, "resume")
    booster = create_booster(warehouse, bids=True)
    for name in ("to_pyarrow_dataset", "file_uris", "update_incremental", "__init__"):
        monkeypatch.delattr(DeltaTable, name)
    booster.refresh()
    assert (booster.error, decide_lamp(booster)[0]) == (None, Reason.DELIVERED)


def test_a_pause_applies_at_the_next_refresh_without_new_prices(warehouse):
    write_prices(warehouse, [DEFAULT_PRICE_ROW, DEFAULT_PRICE_ROW | {"item_id": "rug"}], start_minute=15)
    booster = create_booster(warehouse)

    def get_delivered():
        booster.refresh()
        return booster.decide("u", ["lamp", "rug"], [0.3, 0.3]).delivered

    append_pause(warehouse, 1, condition="seller_id = 's1'", item_ids=["rug", "sofa"])
    assert get_delivered() == ["lamp"]
    assert booster.decide("u", ["rug"], [0.3]).explain() == ["rug is not delivered: it is paused"]
    append_pause(warehouse, 2)
    assert get_delivered() == []
    append_pause(warehouse, 3, "resume_total")
    assert get_delivered() == ["lamp"]
    append_pause(warehouse, 4, "resume")
    assert get_delivered() == ["lamp", "rug"]


def test_a_lost_pause_is_reported_and_stays_active(warehouse):
    append_pause(warehouse, 1)
    write_table_rows(warehouse, "control_counts", [{"table_name": "pauses", "row_count": 1}])
    booster = create_booster(warehouse)
    shutil.rmtree(warehouse / "pauses")
    booster.refresh()
    assert ("pauses has lost rows" in booster.error, decide_lamp(booster)[0]) == (True, Reason.HALTED)
    assert decide_lamp(create_booster(warehouse))[0] == Reason.HALTED
    for minute, action, expected in ((2, "resume", Reason.DELIVERED), (3, "pause", Reason.HALTED)):
        append_pause(warehouse, minute, action)
        booster.refresh()
        assert (booster.error, decide_lamp(booster)[0]) == (None, expected)


def test_a_slot_that_was_priced_under_a_pause_decides_which_items_it_covers(tmp_path):
    write_published_run(tmp_path)
    append_pause(tmp_path, 1)
    append_pause(tmp_path, 2, "exempt", "category = 'toys'", ["rug"])
    # "lamp" stands for a toy that was admitted after the exemption.
    write_prices(tmp_path, [DEFAULT_PRICE_ROW | {"pauses_applied_at": get_offset_time(2)}])
    assert decide_lamp(create_booster(tmp_path))[0] == Reason.DELIVERED


@pytest.mark.parametrize(
    "count_shown",
    [
        lambda booster, decision: booster.count(decision.delivered),
        lambda booster, decision: (
            booster.decide("other", ["lamp"], [0.3]),
            booster.count(decision.delivered[:1]),
        ),
        lambda booster, decision: booster.count(["lamp"]),
        lambda booster, decision: (booster.decide("other", [], []), booster.count(["lamp"], user_id=7)),
    ],
)
def test_a_user_sees_a_boosted_item_at_most_three_times(warehouse, count_shown):
    booster = create_booster(warehouse)
    for _ in range(3):
        decision = booster.decide(7, ["lamp"], [0.3])
        assert decision.delivered == ["lamp"]
        count_shown(booster, decision)
    write_published_run(warehouse, NEXT_DATE)
    write_prices(warehouse, start_minute=15, run_date=NEXT_DATE)
    booster.refresh()
    assert [decide_lamp(booster, user_id)[0] for user_id in (7, "other")] == [
        Reason.FREQUENCY_CAPPED,
        Reason.DELIVERED,
    ]


def test_views_that_were_published_count_towards_the_cap_in_a_new_process(warehouse):
    write_table_rows(warehouse, "boost_views", [{"user_id": "7", "item_id": "lamp", "views": 2}])
    write_run_status(warehouse, "complete", row_counts={"boost_views": 1})
    booster = create_booster(warehouse)
    booster.count(booster.decide(7, ["lamp"], [0.3]).delivered)
    assert str(booster.decide(7, ["lamp"], [0.3]).reasons) == "[FREQUENCY_CAPPED]"


@pytest.mark.parametrize(
    "raw_id", [7, 7.0, np.float32(7), np.int64(7), b"7", " 7 ", pa.scalar(7), Decimal("7.0")]
)
def test_ids_are_normalized_as_in_the_jobs(warehouse, raw_id):
    write_prices(warehouse, [DEFAULT_PRICE_ROW | {"item_id": "7"}], start_minute=15)
    booster = create_booster(warehouse, bids=True)
    assert booster.decide(raw_id).item_ids == ["lamp"]
    assert booster.decide("u", [raw_id], [0.3]).delivered == ["7"]


@pytest.mark.parametrize("missing_id", [None, np.nan, pd.NA])
def test_a_missing_user_id_is_a_logged_out_visitor(warehouse, missing_id):
    assert create_booster(warehouse).decide(missing_id, ["lamp"], [0.3]).user_id == ""


def test_a_mistyped_warehouse_is_an_error(warehouse):
    for location in (warehouse / "typo", warehouse.parent, {"run": str(warehouse / "runs")}):
        with pytest.raises(ConfigError, match=r"has no table runs|names the table 'run'"):
            create_booster(location)


def test_warehouse_may_map_table_names_to_locations(warehouse, caplog):
    locations = {name: str(warehouse / name) for name in ("runs", "prices", "user_factors")}
    assert decide_lamp(create_booster(locations))[0] == Reason.DELIVERED
    assert "lacks pauses or paused_items" in caplog.text


def test_a_newer_format_is_not_served(warehouse):
    write_run_status(warehouse, "complete", format_version=99)
    assert "in format 99" in create_booster(warehouse).error


def test_an_invalid_call_raises_an_error_that_names_the_argument(warehouse):
    with pytest.raises(DataError, match="2 candidates and 1 bids"):
        create_booster(warehouse).decide("u", ["lamp", "rug"], [0.3])
    with pytest.raises(DataError, match="513 characters, and the limit is 512"):
        create_booster(warehouse).blend(["x" * 513], [1], 1)
    with pytest.raises(DataError, match="factor is 0, and must be positive"):
        create_booster(warehouse).decide("u", ["lamp"], [0.3], factor=0)
    with pytest.raises(DataError, match="as a list"):
        create_booster(warehouse).count("lamp")
    with pytest.raises(ConfigError, match="bids=True"):
        create_booster(warehouse).decide("u")
    with pytest.raises(ConfigError, match="give each user's factor"):
        decide_lamp(create_booster(warehouse, users=False))


def test_serving_loads_no_spark_jax_or_mlflow(warehouse):
    program = (
        "import sys, datetime; from coldlift.serving import Booster\n"
        f"booster = Booster(sys.argv[1], bids=True, clock=lambda: {BASE_TIME!r})\n"
        "print(booster.decide(7).delivered, {'pyspark', 'py4j', 'jax', 'mlflow'} & set(sys.modules))"
    )
    process = subprocess.run([sys.executable, "-c", program, warehouse], capture_output=True, text=True)
    assert process.stdout == "['lamp'] set()\n", process.stderr


def test_deliveries_from_the_jobs_tables_match_the_documented_inequality(config, demo_dates):
    bids, factors, prices = (
        warehouse_reader.read_stored_table(config, name, demo_dates[-1])
        for name in ("bids", "user_factors", "prices")
    )
    offers = bids.merge(factors, on="user_id").merge(prices, on="item_id")
    expected = offers.query("remaining > 0 and bid > p40 * speed_factor * factor and bid > floor")
    expected = expected.sort_values(["reach", "item_id"]).groupby("user_id").head(2)
    noon = datetime.combine(demo_dates[-1] + timedelta(1), time(12), UTC)
    booster = create_booster(config.warehouse, bids=True, clock=lambda: noon)
    actual = {(user, item) for user in factors["user_id"] for item in booster.decide(user).delivered}
    assert actual == set(zip(expected["user_id"], expected["item_id"], strict=True))
    assert 0 < len(actual) < len(offers)


def test_a_request_with_too_many_candidates_is_refused(warehouse):
    with pytest.raises(DataError, match="10,001 candidates, and a request may have 10,000"):
        create_booster(warehouse).decide("anyone", range(10_001), [0.5] * 10_001)


def test_a_held_out_user_gets_no_delivery_even_if_absent_from_every_table(tmp_path):
    write_published_run(tmp_path)
    write_prices(tmp_path, [DEFAULT_PRICE_ROW | {"experiment": "spring", "user_holdout": 0.5}])
    booster, user_ids = create_booster(tmp_path), [f"unknown {index}" for index in range(40)]
    digests = [hashlib.md5(f"spring:user:{user_id}".encode()).hexdigest() for user_id in user_ids]
    expected = [Reason.HELD_OUT if digest < "8" else Reason.DELIVERED for digest in digests]
    assert [decide_lamp(booster, user_id)[0] for user_id in user_ids] == expected
    decision = booster.decide(user_ids[expected.index(Reason.HELD_OUT)], ["lamp"], [0.3])
    assert decision.delivered == []
    assert decision.explain() == ["lamp is not delivered: the user is held out of boosting"]
