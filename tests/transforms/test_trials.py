from datetime import date

import narwhals as nw
import polars as pl
import pyarrow as pa
import pytest

from coldlift.config.settings import ExperimentConfig, StageConfig
from coldlift.policy.trials.admission import AdmissionQuota
from coldlift.schemas.events import Counts
from coldlift.schemas.fields import to_arrow_schema
from coldlift.schemas.trials import Potentials, TrialState
from coldlift.transforms import trials
from coldlift.transforms.frames import collect_rows

TODAY = date(2024, 1, 5)


def create_frame(schema, rows):
    """Return `rows` with the fields of `schema`. A field that a row lacks is null."""
    return nw.from_native(pl.LazyFrame(pa.Table.from_pylist(rows, to_arrow_schema(schema))))


def create_potentials(grades):
    rows = [{"item_id": item_id, "rank": rank, "stage": stage} for item_id, rank, stage in grades]
    return create_frame(Potentials, rows)


def compute_verdicts(state_rows, potentials, seller_id=None, paused_ids=()):
    """Advance `state_rows` to `TODAY`, with every item of `potentials` available and eligible."""
    items = potentials.select(
        "item_id",
        seller_id=nw.lit(None, nw.String) if seller_id is None else seller_id,
        paused=nw.col("item_id").is_in(paused_ids),
        available=nw.lit(True),
        eligible=nw.lit(True),
        benchmark_ctr=nw.lit(0.1),
        launched_on=nw.lit(None, nw.Date),
    )
    state = create_frame(TrialState, state_rows).with_columns(stopped=nw.lit(False))
    return trials.advance_trial_states(state, potentials, items, StageConfig(), ExperimentConfig(), TODAY)


def test_a_seller_with_50000_items_is_limited_to_its_cap_and_paused_items_are_not_admitted():
    potentials = create_potentials((str(index), 100 - index / 600, 1) for index in range(50_300))
    index = nw.col("item_id").cast(nw.Int64)
    small_seller = nw.when(index < 50_050).then(nw.lit("small"))
    seller_id = nw.when(index < 50_000).then(nw.lit("large")).otherwise(small_seller)
    trial = {"item_id": "49999", "status": "active", "stage": 1, "budget": 100, "deadline": date(2024, 1, 9)}
    trial |= {"rule": "posterior", "min_exposures": 30}
    verdicts = compute_verdicts([trial], potentials, seller_id, ["0", "50000"])
    verdicts = trials.exclude_blocked_from_queue(verdicts, max_per_seller=100)
    quota = AdmissionQuota((1.0, 1.0), (1000, 0, 0), 0, admits_all=False)
    state = trials.admit_queued_items(verdicts, quota, 398, StageConfig(), TODAY)
    active_ids = [int(row["item_id"]) for row in collect_rows(state.filter(nw.col("status") == "active"))]
    assert sorted(active_ids) == [*range(1, 100), 49_999, *range(50_001, 50_300)]


def test_items_are_admitted_by_highest_rank_and_then_by_longest_wait():
    potentials = create_potentials(
        [("best", 100.0, 3), ("second", 95.0, 3), ("third", 80.0, 2), ("oldest", 10.0, 1), ("other", 50.0, 1)]
    )
    queued = {"status": "queued", "queued_on": date(2024, 1, 1)}
    verdicts = compute_verdicts([queued | {"item_id": "oldest"}, queued | {"item_id": "best"}], potentials)
    quota = AdmissionQuota((1.0, 1.0), (1, 0, 1), 1, admits_all=False)
    state = trials.admit_queued_items(verdicts, quota, 5, StageConfig(), TODAY)
    assert {row["item_id"]: (row["status"], row["stage"], row["budget"]) for row in collect_rows(state)} == {
        "best": ("active", 3, 3100),
        "second": ("active", 1, 100),
        "oldest": ("active", 1, 100),
        "third": ("queued", 0, 0),
        "other": ("queued", 0, 0),
    }


ADMITTED = {"admitted_on": date(2024, 1, 1), "entered_on": date(2024, 1, 2)}


@pytest.mark.parametrize(
    ("trial", "excess_count", "expected"),
    [
        (ADMITTED, 1, (5, 1, 2, 0, 1)),
        (ADMITTED | {"shadow": False}, 0, (5, 2, 3, 1, 0)),
        (ADMITTED | {"shadow": True}, 0, (505, 52, 303, 31, 0)),
        ({"queued_on": date(2024, 1, 1)}, 0, (5, 2, 0, 0, 0)),
    ],
)
def test_exposures_count_from_the_day_after_entry_and_natural_ones_only_in_shadow(
    trial, excess_count, expected
):
    count_rows = [
        {"level": "item", "id": "a", "day": date(2024, 1, day), "boost_exposures": day, "boost_clicks": 1}
        | {"natural_exposures": 100 * day, "natural_clicks": 10 * day}
        for day in (1, 2, 3)
    ]
    excess_row = {"item_id": "a", "day": date(2024, 1, 3), "excess_exposures": 1, "excess_clicks": 1}
    excess = nw.from_native(pl.LazyFrame([excess_row])).head(excess_count)
    state = create_frame(TrialState, [trial | {"item_id": "a"}])
    (row,) = collect_rows(trials.accumulate_trial_exposures(state, create_frame(Counts, count_rows), excess))
    names = "spent", "clicks", "stage_exposures", "stage_clicks", "excess"
    assert tuple(row[name] for name in names) == expected


# 2.5 rounds to 2, and 2 + 2 * sqrt(2 + 4 / 5) is 5.3. 3.5 rounds to 4, and 4 + 2 * sqrt(4 + 16 / 7) is 9.01.
@pytest.mark.parametrize(("logged_count", "expected"), [(5, 6), (7, 10)])
def test_the_estimate_of_unlogged_deliveries_rounds_half_to_even(logged_count, expected):
    counts = create_frame(
        Counts, [{"level": "item", "id": "a", "day": TODAY, "boost_exposures": logged_count}]
    )
    state = create_frame(TrialState, [{"item_id": "a"}]).with_columns(date=nw.lit(date(2024, 1, 4)))
    (row,) = collect_rows(trials.add_unlogged_deliveries(state, counts, state, {TODAY: 0.5}))
    assert row["unlogged"] == expected
