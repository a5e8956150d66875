from datetime import date, timedelta

import pytest

from coldlift.model.training import sampling

TODAY = date(2024, 12, 31)


@pytest.mark.parametrize(("rows_per_day", "expected_days"), [(1, None), (20, 50), (10**9, 30)])
def test_a_refit_reads_the_latest_days_with_max_rows_and_at_least_30_days(rows_per_day, expected_days):
    row_counts = {TODAY - timedelta(age): rows_per_day for age in range(200)} | {
        TODAY - timedelta(200): 10**12
    }
    assert sampling.find_refit_start_date(row_counts, TODAY, 1000) == (
        expected_days and TODAY - timedelta(expected_days - 1)
    )


def test_the_window_starts_on_the_latest_date_that_gives_min_row_count():
    row_counts = {date(2024, 1, day): count for day, count in enumerate([50, 10, 30, 20], 1)}
    assert [
        sampling.find_window_start_date(min_row_count, row_counts) for min_row_count in (20, 21, 110, 111)
    ] == [
        date(2024, 1, 4),
        date(2024, 1, 3),
        date(2024, 1, 1),
        None,
    ]
