"""`Booster.blend`, on small Delta tables."""

import json
import math
from datetime import timedelta

import numpy as np
import pyarrow as pa
import pytest

from coldlift.errors import DataError
from coldlift.policy.blending.parameter_history import NO_SLOT
from coldlift.serving import UnboostedReason
from warehouse_builder import (
    BASE_TIME,
    EDITION,
    RUN_DATE,
    append_pause,
    create_booster,
    get_offset_time,
    write_prices,
    write_published_run,
    write_run_status,
    write_table_rows,
)

ITEM_IDS, SCORES = ["hit", "ad", "both", "new", "dud"], [8, 4, 2, 1, 3]
ALIGNMENT_ROW = {"score_model": None, "scale": 0.125, "score_from": "events", "mu_anchor": 0.45}


def write_plan_slot(
    directory, start_minute=0, valid_minutes=30, run_date=RUN_DATE, daily_minutes=0, ads_bias=0.75
):
    slot = {
        "slot": get_offset_time(start_minute),
        "valid_until": get_offset_time(start_minute + valid_minutes),
        "edition": EDITION,
        "daily_bias": 2.0,
        "daily_until": get_offset_time(start_minute + daily_minutes),
    }
    rows = [
        slot | {"plan": "ads", "weight": 0.0, "bias": ads_bias},
        slot | {"plan": "sale", "weight": 1.0, "bias": 0.0},
        slot | {"plan": "cold_start", "weight": 0.0, "bias": 1.0, "daily_until": None},
    ]
    write_table_rows(directory, "plan_slots", rows, run_date)


@pytest.fixture
def warehouse(tmp_path):
    members = [("ads", "ad"), ("ads", "both"), ("sale", "both")]
    write_table_rows(tmp_path, "plan_items", [{"plan": plan, "item_id": item} for plan, item in members])
    write_table_rows(
        tmp_path, "alignment", [ALIGNMENT_ROW, ALIGNMENT_ROW | {"score_model": "7", "scale": 10.0}]
    )
    write_published_run(tmp_path)
    write_prices(tmp_path)
    write_plan_slot(tmp_path)
    return tmp_path


def test_blend_matches_the_worked_example_in_the_docs(warehouse):
    blend = create_booster(warehouse).blend(ITEM_IDS, SCORES, 3, delivered=["new"])
    assert blend.explain() == [
        "ad is shown: 1.25 = 0.5 aligned + 0.75 from ads",
        "both is shown: 1.25 = 0.25 aligned + 0.75 from ads + 0.25 from sale",
        "new is shown: 1.125 = 0.125 aligned + 1 from cold_start",
        "hit is not shown: 1 = 1 aligned",
        "dud is not shown: 0.375 = 0.375 aligned",
    ]
    assert (blend.shown, blend.boosted, blend.unboosted) == (["ad", "both", "new"], ["new"], None)
    assert json.loads(json.dumps(blend.log(17, "u1")))[2] == {
        "request_id": "17",
        "event_time": "2024-01-02T12:20:00+00:00",
        "user_id": "u1",
        "item_id": "new",
        "score": 1,
        "shown": True,
        "channel": "boost",
        "score_model": "",
        "plan_slot": BASE_TIME.isoformat(),
        "aligned": 0.125,
        "boosts": {"ads": 0, "cold_start": 1, "sale": 0},
        "final": 1.125,
    }


def test_the_slate_is_independent_of_candidate_order_and_a_duplicate_counts_once(warehouse):
    ids, scores = ["b", "a", "hit", "a", "broken", 10], [1, 1, 2, 0, math.inf, 1]
    for step in (1, -1):
        blend = create_booster(warehouse).blend(ids[::step], scores[::step], 9)
        assert blend.shown == ["hit", "10", "a", "b", "broken"]


def test_a_missing_score_gets_no_boost(warehouse):
    blend = create_booster(warehouse).blend(["ad", "dud"], [None, -5], 1)
    assert (blend.shown, blend.boosts["ads"].tolist(), len(blend.log(1))) == (["dud"], [0, 0], 1)


def test_a_scale_is_applied_only_to_the_scores_of_its_own_model(warehouse):
    booster = create_booster(warehouse)
    assert booster.blend(["ad"], [4], 1, score_model=7).final.tolist() == [40.75]
    blend = booster.blend(ITEM_IDS, SCORES, 3, delivered=["new"], score_model="8")
    assert (blend.shown, blend.unboosted) == (["hit", "ad", "dud"], UnboostedReason.NO_SCALE)
    assert booster.blend(ITEM_IDS, SCORES, 5, delivered=["new"], score_model="8").boosted == []


def test_nothing_is_boosted_before_the_first_slot_after_the_last_or_in_shadow_mode(warehouse):
    write_plan_slot(warehouse, start_minute=60, valid_minutes=0)
    for minute, expected in (
        (-1, UnboostedReason.NO_SNAPSHOT),
        (30, UnboostedReason.EXPIRED),
        (60, UnboostedReason.SHADOW),
    ):
        blend = create_booster(warehouse, minute).blend(ITEM_IDS, SCORES, 3, delivered=["new"])
        assert (blend.shown, blend.unboosted) == (["hit", "ad", "dud"], expected)
        assert create_booster(warehouse, minute).blend(ITEM_IDS, SCORES, 5, delivered=["new"]).boosted == []


def test_a_slate_has_at_most_top_k_boosts(warehouse):
    blend = create_booster(warehouse).blend(ITEM_IDS, SCORES, 5, delivered=["new", "dud", "hit"])
    assert (blend.boosted, np.count_nonzero(blend.boosts["cold_start"])) == (["dud", "new"], 2)


def test_counting_what_a_blend_boosted_counts_towards_its_users_cap(warehouse):
    booster = create_booster(warehouse)
    delivered = booster.decide("u", ["lamp"], [0.3]).delivered
    booster.decide("other", ["lamp"], [0.3])
    booster.count(booster.blend(["lamp"], [1], 1, delivered=delivered).boosted * 3)
    assert [booster.decide(user_id, ["lamp"], [0.3]).delivered for user_id in ("u", "other")] == [
        [],
        ["lamp"],
    ]


def test_without_scores_in_the_events_each_request_is_aligned_by_its_own_mean(warehouse):
    write_table_rows(
        warehouse,
        "alignment",
        [ALIGNMENT_ROW | {"score_model": "foundation 2024-01-01", "score_from": "foundation"}],
    )
    blend = create_booster(warehouse).blend(ITEM_IDS, np.multiply(SCORES, 1000), 3, delivered=["new"])
    assert (blend.shown, blend.boosted) == (["ad", "both", "new"], ["new"])
    assert blend.aligned.mean() == pytest.approx(0.45)


def test_when_pace_stops_plans_keep_their_daily_bias_and_cold_start_stops(warehouse):
    write_plan_slot(warehouse, start_minute=15, daily_minutes=600)
    blend = create_booster(warehouse, 100).blend(["ad", "new"], [4, 4], 2, delivered=["new"])
    assert (blend.final.tolist(), blend.boosted, blend.unboosted) == ([2.5, 0.5], [], None)
    assert create_booster(warehouse, 615).blend(["ad"], [4], 1).unboosted == UnboostedReason.EXPIRED


def test_an_unavailable_or_paused_item_loses_its_plans_boosts(warehouse):
    booster = create_booster(warehouse)

    def get_final_scores():
        booster.refresh()
        return booster.blend(["ad", "both"], [4, 4], 2).final.tolist()

    assert get_final_scores() == [1.75, 1.25]
    write_table_rows(warehouse, "plan_exclusions", [{"item_id": "both"}])
    assert get_final_scores() == [1.25, 0.5]
    append_pause(warehouse, 1, condition="item_id = 'ad'", item_ids=["ad"])
    assert get_final_scores() == [0.5, 0.5]
    append_pause(warehouse, 2)
    booster.refresh()
    assert booster.blend(["ad"], [4], 1).unboosted == UnboostedReason.PAUSED


def test_rows_logged_with_no_plans_loaded_have_the_same_types_and_name_no_slot(warehouse):
    loaded, unloaded = (
        pa.Table.from_pylist(create_booster(warehouse, minute).blend(ITEM_IDS, SCORES, 3).log(1))
        for minute in (20, -1)
    )
    assert loaded.drop_columns("boosts").schema == unloaded.drop_columns("boosts").schema
    assert unloaded["plan_slot"][0].as_py() == NO_SLOT.isoformat()


def test_a_refresh_takes_the_next_slot_and_a_new_day_only_once_it_is_complete(warehouse):
    booster, next_date = create_booster(warehouse), RUN_DATE + timedelta(1)
    write_plan_slot(warehouse, start_minute=15, ads_bias=2.0)
    write_table_rows(warehouse, "plan_items", [{"plan": "ads", "item_id": "dud"}], next_date)
    write_table_rows(warehouse, "alignment", [ALIGNMENT_ROW | {"scale": 1.0}], next_date)
    write_plan_slot(warehouse, start_minute=18, run_date=next_date)
    booster.refresh()
    assert booster.blend(["ad", "dud"], [4, 4], 1).final.tolist() == [2.5, 0.5]
    write_run_status(warehouse, "complete", next_date)
    booster.refresh()
    assert booster.blend(["ad", "dud"], [4, 4], 1).final.tolist() == [4.75, 4]


def test_tables_given_by_name_need_not_include_those_of_plans(warehouse):
    booster = create_booster({name: str(warehouse / name) for name in ("runs", "prices", "user_factors")})
    assert (booster.error, booster.blend([], [], 3).unboosted) == (None, UnboostedReason.NO_SNAPSHOT)


@pytest.mark.parametrize(
    ("ids", "scores", "delivered", "message"),
    [
        (ITEM_IDS, [1], (), "5 candidates and 1 scores"),
        (ITEM_IDS, SCORES, ["lamp"], "lamp is delivered, but is not among item_ids"),
        (range(10_001), range(10_001), (), "a request may have 10,000"),
    ],
)
def test_an_invalid_call_raises_an_error_that_names_the_argument(warehouse, ids, scores, delivered, message):
    with pytest.raises(DataError, match=message):
        create_booster(warehouse).blend(ids, scores, 3, delivered=delivered)
