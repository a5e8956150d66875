"""Which dates must run or be retained, given the rows of `runs`."""

from datetime import date

import pytest

from coldlift.errors import ConfigError, StateError
from coldlift.store.run_history import RunHistory, RunRecord


def to_date(day):
    """Return that day of January 2024, or None."""
    return day and date(2024, 1, day)


def create_history(*rows):
    """Return the history of (day, status, was_published) `rows`, which are in order of attempt."""
    records = [
        RunRecord(to_date(day), status, attempt, was_published)
        for attempt, (day, status, was_published) in enumerate(rows, 1)
    ]
    return RunHistory({record.date: record for record in records})


def create_complete_rows(*days):
    return [(day, "complete", True) for day in days]


@pytest.mark.parametrize(
    ("rows", "start", "until", "expected_days"),
    [
        pytest.param([], 5, None, [5], id="the first run is one day"),
        pytest.param([], 5, 7, [5, 6, 7], id="a date range"),
        pytest.param(create_complete_rows(5), 6, None, [6], id="the next day"),
        pytest.param(create_complete_rows(5), 8, None, [6, 7, 8], id="missed days come first"),
        pytest.param(create_complete_rows(5, 6), 6, None, [6], id="the latest day again"),
        pytest.param(create_complete_rows(5, 6, 7), 6, 7, [6, 7], id="a replay"),
        pytest.param(create_complete_rows(5, 6), 3, 6, [3, 4, 5, 6], id="a replay from before the first day"),
        pytest.param(
            [*create_complete_rows(5), (6, "running", False)], 7, None, [6, 7], id="a failed day is finished"
        ),
        pytest.param(create_complete_rows(5, 7, 6), 8, None, [7, 8], id="an interrupted replay is finished"),
        pytest.param([(3, "running", False)], 5, None, [5], id="a failed first run is ignored"),
    ],
)
def test_the_dates_to_run_include_missed_and_unfinished_ones(rows, start, until, expected_days):
    actual = create_history(*rows).list_dates_to_run(to_date(start), to_date(until))
    assert actual == [to_date(day) for day in expected_days]


@pytest.mark.parametrize("until", [None, to_date(6)])
def test_an_older_date_is_rejected_with_the_replay_command(until):
    with pytest.raises(StateError, match="--date 2024-01-05 --until 2024-01-07"):
        create_history(*create_complete_rows(5, 6, 7)).list_dates_to_run(to_date(5), until)


def test_until_may_not_be_before_the_date():
    with pytest.raises(ConfigError, match="before --date"):
        create_history().list_dates_to_run(to_date(5), to_date(4))


@pytest.mark.parametrize(
    ("rows", "expected_day"),
    [
        pytest.param([(5, "running", False)], None, id="nothing is complete"),
        pytest.param(create_complete_rows(5), 5, id="one day"),
        pytest.param([*create_complete_rows(5, 6, 7), (8, "running", False)], 6, id="the newest two"),
        pytest.param([*create_complete_rows(4, 6, 7, 8), (5, "running", True)], 4, id="a failed replay"),
    ],
)
def test_retention_counts_from_the_oldest_required_date(rows, expected_day):
    assert create_history(*rows).find_oldest_required_date() == to_date(expected_day)


def test_weights_are_retained_for_a_foundation_in_use_and_for_a_date_not_in_mlflow():
    logged_fields = {"status": "complete", "mlflow_run_id": "r", "foundation_date": to_date(1)}
    records = [RunRecord(to_date(day), **logged_fields) for day in (1, 2, 4, 9)]
    records.append(RunRecord(to_date(3), "complete", foundation_date=to_date(1)))
    history = RunHistory({record.date: record for record in records})
    assert history.list_required_weight_dates(to_date(8)) == [to_date(1), to_date(3), to_date(9)]


def test_the_recent_window_skips_incomplete_days():
    history = RunHistory({to_date(day): RunRecord(to_date(day), is_incomplete=True) for day in range(11, 20)})
    assert history.find_recent_window_start(RunRecord(to_date(10))) == to_date(4)
    assert history.find_recent_window_start(RunRecord(to_date(20), is_incomplete=True)) == to_date(4)
    assert history.find_recent_window_start(RunRecord(to_date(20))) == to_date(5)
