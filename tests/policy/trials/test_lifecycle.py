import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate

from coldlift.config.settings import ExperimentConfig, StageConfig
from coldlift.policy.trials import lifecycle, stage_evaluation

TODAY, NULL_DATE = np.datetime64("2024-01-10"), np.datetime64("NaT", "D")
ONE_DAY = np.timedelta64(1, "D")
POSTERIOR, OBSERVED = StageConfig(), StageConfig(rule="observed")
NO_HOLDOUT = ExperimentConfig()
NEW_ITEM = {
    "item_id": "a",
    "status": None,
    **dict.fromkeys(("stage", "budget", "spent", "clicks", "stage_exposures", "stage_clicks"), 0),
    **dict.fromkeys(
        ("entered_on", "deadline", "admitted_on", "queued_on", "enrolled_on", "ended_on"), NULL_DATE
    ),
    **{"gamma": np.nan, "extended": False, "shadow": False, "min_exposures": 0, "rule": None},
    **{"eligible": True, "launched": True, "stopped": False, "excess": 0, "unlogged": 0},
    **{"available": True, "rank": 50.0, "graded_stage": 1, "benchmark_ctr": 0.1},
}


def build_trial(clicks, exposures, /, **changes):
    """Return an active trial in stage 1 of the default config, one day before its deadline."""
    counts = {"spent": exposures, "stage_exposures": exposures, "clicks": clicks, "stage_clicks": clicks}
    entry = {"status": "active", "stage": 1, "budget": 100, "gamma": 1.05, "deadline": TODAY + ONE_DAY}
    entry |= {"rule": "posterior", "min_exposures": 30}
    return NEW_ITEM | entry | counts | changes


def advance_day(item, stage_config=POSTERIOR, admitted_stage=0, throttle_rate=1.0, experiment=NO_HOLDOUT):
    """Return `item` after today's evaluation and admission."""
    text_fields = "item_id", "status", "rule"
    columns = {
        name: np.array([value], object if name in text_fields else None) for name, value in item.items()
    }
    verdicts = lifecycle.advance_trials(columns, stage_config, experiment, TODAY)
    admissions = verdicts | {"admitted_stage": np.array([admitted_stage])}
    admitted = lifecycle.start_trials(admissions, stage_config, TODAY, (throttle_rate, 1.0))
    return {name: column[0] for name, column in admitted.items()}


def get_values(item, *names):
    return tuple(item[name] for name in names)


def test_a_new_item_that_is_not_admitted_is_queued_without_a_budget():
    assert get_values(advance_day(NEW_ITEM), "status", "action", "budget", "target") == ("queued", None, 0, 0)


@pytest.mark.parametrize(
    ("stage", "budget", "target", "gamma"), [(1, 100, 34, 1.05), (2, 600, 200, 1.2), (3, 3100, 1034, 1.35)]
)
def test_entering_a_stage_grants_its_budget_and_those_of_lower_stages(stage, budget, target, gamma):
    item = advance_day(NEW_ITEM | {"graded_stage": stage}, admitted_stage=stage)
    assert get_values(item, "action", "from_stage", "to_stage") == ("admit", 0, stage)
    actual = get_values(item, "budget", "target", "gamma", "deadline")
    assert actual == (budget, target, gamma, TODAY + 3 * ONE_DAY)


def test_reason_reports_admission_below_the_graded_stage():
    item = advance_day(NEW_ITEM | {"graded_stage": 3, "rank": 95.0}, admitted_stage=1)
    assert item["reason"] == "rank 95.0 earns stage 3, but there is room only at stage 1"


def test_promotion_adds_the_next_budget_to_the_remainder():
    item = advance_day(build_trial(20, 60, deadline=TODAY))
    actual = get_values(item, "action", "from_stage", "to_stage", "budget", "target")
    assert actual == ("promote", 1, 2, 600, 180)
    actual = get_values(item, "gamma", "deadline", "stage_exposures", "spent")
    assert actual == (1.2, TODAY + 3 * ONE_DAY, 0, 60)


def test_a_stage_continues_until_its_budget_is_spent_or_its_deadline():
    assert get_values(advance_day(build_trial(30, 99)), "action", "target") == (None, 1)
    assert advance_day(build_trial(30, 100))["action"] == "promote"
    assert advance_day(build_trial(30, 99, deadline=TODAY))["action"] == "promote"


@pytest.mark.parametrize(("clicks", "action"), [(20, "exit"), (21, "promote")])
def test_observed_passes_at_gamma_times_the_benchmark(clicks, action):
    item = advance_day(build_trial(clicks, 168, gamma=1.25, rule="observed"))  # 21 / 168 is 12.5%
    actual = get_values(item, "action", "threshold", "verdict_clicks", "verdict_exposures")
    assert actual == (action, 0.125, clicks, 168)


def test_observed_uses_this_stage_alone_and_posterior_pools_all():
    item = build_trial(5, 50, stage=2, budget=600, spent=150, clicks=45, deadline=TODAY)
    assert get_values(advance_day(item | {"rule": "observed"}), "action", "verdict_exposures") == ("exit", 50)
    assert get_values(advance_day(item, POSTERIOR), "action", "verdict_exposures") == ("promote", 150)


def test_a_failed_stage_keeps_the_budget_it_was_granted():
    item = advance_day(build_trial(0, 100))
    assert get_values(item, "status", "budget", "to_stage", "target") == ("exited", 100, 0, 0)


@pytest.mark.parametrize("stage_config", [POSTERIOR, OBSERVED])
@pytest.mark.parametrize("exposures", [0, 29])
def test_too_few_exposures_extend_the_deadline_once_and_then_starve(stage_config, exposures):
    extended = advance_day(build_trial(0, exposures, deadline=TODAY, rule=stage_config.rule), stage_config)
    actual = get_values(extended, "action", "status", "budget", "deadline")
    assert actual == ("extend", "active", 100, TODAY + 3 * ONE_DAY)
    starved = advance_day(
        build_trial(0, exposures, deadline=TODAY, extended=True, rule=stage_config.rule), stage_config
    )
    assert get_values(starved, "action", "status") == ("starve", "starved")


@pytest.mark.parametrize("stage_config", [POSTERIOR, OBSERVED])
def test_passing_the_last_stage_graduates(stage_config):
    item = advance_day(build_trial(600, 3100, stage=3, budget=3100, rule=stage_config.rule), stage_config)
    assert get_values(item, "action", "status") == ("graduate", "graduated")


def integrate_pass_probability(clicks, exposures, threshold=0.105):
    """Integrate the likelihood times a prior of 4 clicks in 40 exposures."""

    def compute_density(ctr):
        return (ctr / 0.1) ** (clicks + 3) * ((1 - ctr) / 0.9) ** (exposures - clicks + 35)

    above = integrate.quad(compute_density, threshold, 1)[0]
    below = integrate.quad(compute_density, 0, threshold)[0]
    return above / (above + below)


@pytest.mark.parametrize(("clicks", "exposures"), [(0, 0), (3, 50), (12, 100)])
def test_the_posterior_has_a_prior_of_four_clicks_at_the_benchmark(clicks, exposures):
    actual = stage_evaluation.compute_pass_probability(*map(np.array, (0.105, clicks, exposures, 0.1)))
    assert actual == pytest.approx(integrate_pass_probability(clicks, exposures), abs=1e-6)


@pytest.mark.parametrize(
    ("changes", "min_probability", "expected_action"),
    [
        ({}, 0.2, None),
        ({"deadline": TODAY}, 0.3, "promote"),
        ({"deadline": TODAY, "stage": 3}, 0.5, "graduate"),
    ],
)
def test_posterior_requires_a_higher_probability_to_promote_and_to_graduate(
    changes, min_probability, expected_action
):
    min_clicks = next(
        clicks for clicks in range(30) if integrate_pass_probability(clicks, 200) >= min_probability
    )
    item = build_trial(min_clicks, 200, budget=600, **changes)
    assert advance_day(item)["action"] == expected_action
    assert advance_day(item | {"clicks": min_clicks - 1})["action"] == "exit"


def test_excess_views_spend_the_budget_but_give_no_verdict():
    item = advance_day(build_trial(3, 3, spent=100, excess=97))
    assert get_values(item, "action", "target") == ("extend", 0)


def test_unlogged_deliveries_reduce_the_target():
    assert advance_day(build_trial(5, 40, unlogged=45))["target"] == 15


def test_an_item_whose_launch_moves_into_the_future_is_withdrawn():
    item = advance_day(build_trial(1, 10, rank=np.nan, launched=False))
    assert get_values(item, "action", "reason") == ("withdraw", "not launched yet")


def test_an_active_stage_keeps_its_gamma_when_the_config_changes():
    actual = advance_day(build_trial(10, 100), StageConfig(gammas=(2, 3, 4)))["threshold"]
    assert actual == pytest.approx(0.105)


def test_an_active_stage_keeps_its_rule_and_min_exposures_when_the_config_changes():
    entered = advance_day(NEW_ITEM, OBSERVED, admitted_stage=1)
    item = build_trial(11, 100, **{name: entered[name] for name in ("rule", "min_exposures")})
    actual = advance_day(item, StageConfig(min_exposures=500, budgets=(1000, 2000, 3000)))
    verdict = get_values(actual, "action", "reason")
    assert verdict == ("promote", "CTR 11.00% over 100 exposures, against a threshold of 10.50%")
    assert get_values(actual, "budget", "rule", "min_exposures") == (2100, "posterior", 500)


@given(st.integers(0, 20), st.integers(20, 200), st.booleans())
def test_a_stopped_trial_gets_no_verdict_and_its_deadline_is_extended(clicks, exposures, extended):
    item = advance_day(build_trial(clicks, exposures, deadline=TODAY, extended=extended, stopped=True))
    actual = get_values(item, "status", "action", "deadline", "target")
    assert actual == ("active", None, TODAY + ONE_DAY, max(100 - exposures, 0))


@pytest.mark.parametrize(
    ("changes", "reason"),
    [({"available": False}, "unavailable"), ({"eligible": False}, "not eligible"), ({}, "no longer cold")],
)
def test_an_item_that_is_no_longer_graded_is_withdrawn(changes, reason):
    item = advance_day(build_trial(5, 20, rank=np.nan, **changes))
    assert get_values(item, "action", "status", "reason", "target") == ("withdraw", "withdrawn", reason, 0)


def test_a_restocked_item_resumes_with_its_remaining_budget_and_days():
    item = advance_day(
        build_trial(5, 20, status="withdrawn", ended_on=TODAY - 4 * ONE_DAY, deadline=TODAY - 2 * ONE_DAY)
    )
    actual = get_values(item, "status", "budget", "spent", "deadline", "target")
    assert actual == ("active", 100, 20, TODAY + 2 * ONE_DAY, 40)


def test_active_targets_are_multiplied_by_the_throttle_rate():
    assert advance_day(build_trial(5, 20), throttle_rate=0.5)["target"] == 40


@given(st.sampled_from(["graduated", "exited", "starved"]), st.integers(0, 200), st.booleans())
def test_an_ended_trial_never_starts_again(status, clicks, eligible):
    item = advance_day(build_trial(clicks, 200, status=status, rank=99.0 if eligible else np.nan))
    assert get_values(item, "status", "action", "budget", "target") == (status, None, 100, 0)


@given(st.sampled_from([POSTERIOR, OBSERVED]), st.integers(0, 99), st.integers(100, 400))
def test_one_more_click_never_turns_a_promotion_into_an_exit(stage_config, clicks, exposures):
    actions = [
        advance_day(build_trial(count, exposures, rule=stage_config.rule), stage_config)["action"]
        for count in (clicks, clicks + 1)
    ]
    assert actions != ["promote", "exit"]


LARGE_HOLDOUT, SMALL_HOLDOUT = ExperimentConfig(item_holdout=0.99), ExperimentConfig(item_holdout=0.01)


def test_a_held_out_item_is_enrolled_once_and_has_no_priority():
    item = advance_day(NEW_ITEM, experiment=LARGE_HOLDOUT)
    assert get_values(item, "status", "action", "enrolled_on", "budget") == ("holdout", None, TODAY, 0)
    assert np.isnan(item["turn_by_rank"])
    aged = advance_day(
        NEW_ITEM | {"status": "holdout", "enrolled_on": TODAY - 30 * ONE_DAY, "rank": np.nan},
        experiment=LARGE_HOLDOUT,
    )
    assert get_values(aged, "status", "action", "enrolled_on") == ("holdout", None, TODAY - 30 * ONE_DAY)
    item = advance_day(NEW_ITEM, admitted_stage=1, experiment=SMALL_HOLDOUT)
    assert get_values(item, "status", "enrolled_on") == ("active", TODAY)


def test_a_trial_that_started_before_the_experiment_continues_in_neither_arm():
    item = advance_day(build_trial(5, 20), experiment=LARGE_HOLDOUT)
    assert (item["status"], np.isnat(item["enrolled_on"])) == ("active", True)


def test_when_the_holdout_ends_an_item_that_is_still_cold_is_queued():
    held_out = NEW_ITEM | {
        "status": "holdout",
        "enrolled_on": TODAY - 5 * ONE_DAY,
        "queued_on": TODAY - 5 * ONE_DAY,
    }
    assert get_values(advance_day(held_out), "status", "queued_on") == ("queued", TODAY)
    assert advance_day(held_out | {"rank": np.nan})["status"] == "holdout"
