from datetime import date, timedelta

import narwhals as nw
import polars as pl
import pytest

from coldlift.engine.traffic import summarize_traffic

TODAY = date(2024, 1, 7)


@pytest.mark.parametrize(
    ("exposures_by_age", "expected"),
    [([5000, 1000, 1000], 1000), ([1000, 5000, 1000], 1000), ([5000, 1000], 1000), ([400, 1000, 1000], 400)],
)
def test_one_high_traffic_day_does_not_raise_the_capacity(exposures_by_age, expected):
    constants = {"level": "item", "id": "a", "natural_clicks": 10, "boost_exposures": 0, "boost_clicks": 0}
    rows = [
        constants | {"day": TODAY - timedelta(age), "natural_exposures": exposure_count}
        for age, exposure_count in enumerate(exposures_by_age)
    ]
    traffic = summarize_traffic(nw.from_native(pl.LazyFrame(rows)), None, TODAY - timedelta(6), TODAY)
    assert traffic.capacity_exposures == expected
