"""Each plan's weight and bias, for a day and for a slot."""

from datetime import UTC, date, datetime, timedelta

import numpy as np
import pytest

from coldlift.config.blend import BlendConfig
from coldlift.policy.blending import plans
from reference_replay import generate_blend_log

TODAY = date(2024, 1, 2)
ADS, SALE = {"name": "ads", "target_share": 0.35}, {"name": "sale", "target_share": 0.35}


def build_params(*plan_settings):
    """Return the rows of `plan_params` for `plan_settings` and `cold_start`, sorted by name."""
    blend_config = BlendConfig(plans=[{"where": "true"} | settings for settings in plan_settings])
    return plans.build_plan_params(blend_config.all_plans, mu_anchor=0.3)


def solve_params(*plan_settings):
    return plans.solve_plan_biases(build_params(*plan_settings), TODAY, *generate_blend_log(0, 500))


def test_cold_start_has_a_bias_of_one_average_exposure_unless_it_is_configured():
    (default,) = build_params()
    (configured,) = build_params({"name": "cold_start", "where": None, "weight": 2})
    assert (default["weight"], default["bias"], configured["weight"], configured["bias"]) == (0, 0.3, 2, 0)


def test_a_slot_has_only_active_plans_and_each_expires_by_its_end_date():
    params = build_params(
        {"name": "ending", "bias": 1, "end": TODAY},
        {"name": "future", "bias": 1, "start": TODAY + timedelta(1)},
        {"name": "ended", "bias": 1, "end": TODAY - timedelta(1)},
    )
    midnight = datetime(2024, 1, 2, 16, tzinfo=UTC)
    valid_until = midnight + timedelta(minutes=15)
    rows = plans.build_plan_slot_rows(params, TODAY, "Asia/Shanghai", valid_until, {}, np.zeros(0))
    assert {row["plan"]: row["valid_until"] for row in rows} == {
        "cold_start": valid_until,
        "ending": midnight,
    }


def test_a_plan_that_starts_a_day_later_is_solved_without_changing_the_other_biases():
    def solve_biases(days_until_start):
        ads, _, sale = solve_params(ADS, SALE | {"start": TODAY + timedelta(days_until_start)})
        return {"ads": ads["bias"], "sale": sale["bias"]}

    immediate, next_day, distant = map(solve_biases, (0, 1, 9))
    assert next_day == {"ads": distant["ads"], "sale": immediate["sale"]}
    assert distant["sale"] == 0 < immediate["sale"]


def test_an_infeasible_target_is_reported_with_the_feasible_share():
    params = solve_params(ADS | {"target_share": 0.9}, SALE | {"target_share": 0.1, "at_least": True})
    (warning,) = plans.list_unmet_target_warnings(params)
    assert f"ads can have {params[0]['expected_share']:.2%} of exposures, not 90.00%. " in warning
    assert "sale" not in warning


@pytest.mark.parametrize(("request_count", "reused_names"), [(0, ["ads"]), (3, ["ads"]), (400, [])])
def test_with_few_requests_a_plan_reuses_its_bias_unless_its_target_has_changed(request_count, reused_names):
    previous, current = solve_params(ADS, SALE), build_params(ADS, SALE | {"target_share": 0.1})
    if request_count:
        current = plans.solve_plan_biases(current, TODAY, *generate_blend_log(1, request_count))
    expected = [previous[0] if reused_names else current[0], *current[1:]]
    assert plans.reuse_previous_biases(current, previous) == (expected, reused_names)
