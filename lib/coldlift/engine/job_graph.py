"""The daily jobs, and the tables that order them. It imports no job, so the command line can list them."""

from graphlib import TopologicalSorter
from typing import NamedTuple

from coldlift.store import tables as t
from coldlift.store.tables import Table


class Job(NamedTuple):
    """A job runs after each job that `writes` one of the tables in its `reads`, for the same date."""

    name: str
    reads: tuple[Table, ...]
    writes: tuple[Table, ...]


_FEATURES = (t.EVENTS, t.COUNTS, t.ITEM_FEATURES, t.USER_FEATURES)
# The tables that a slot is computed from. `curves` stands for `bids` and `user_factors`, its sources.
SLOT_INPUT_TABLES = (t.CURVES, t.ALIGNMENT, t.PLAN_ITEMS, t.PLAN_PARAMS)

# A job that is run alone requires all earlier ones, and invalidates all later ones.
JOBS = (
    Job("ingest", (), (*_FEATURES, t.REJECTED)),
    Job("train", _FEATURES, (t.WEIGHTS,)),
    Job("potentials", (*_FEATURES, t.WEIGHTS), (t.POTENTIALS, t.USER_SAMPLE)),
    Job("stages", (*_FEATURES, t.POTENTIALS), (t.VERDICTS, t.ITEM_STATE, t.TRANSITIONS, t.BOOST_VIEWS)),
    Job("bids", (*_FEATURES, t.WEIGHTS, t.ITEM_STATE, t.BOOST_VIEWS), (t.USER_FACTORS, t.BIDS, t.CURVES)),
    Job("align", (*_FEATURES, t.WEIGHTS), (t.ALIGNMENT,)),
    Job("plans", (t.ITEM_FEATURES, t.ALIGNMENT), (t.PLAN_ITEMS, t.PLAN_PARAMS)),
    Job("publish", SLOT_INPUT_TABLES, (t.RUNS,)),
    Job("pace", (t.RUNS, *SLOT_INPUT_TABLES), (t.PRICES, t.PLAN_SLOTS, t.PLAN_EXCLUSIONS)),
    Job("attribute", (t.RUNS, t.PLAN_SLOTS), (t.PLAN_EFFECTS, t.PLAN_ROI, t.SCORE_DISTRIBUTIONS)),
    Job("ecosystem", (t.RUNS, t.PRICES), (t.ECOSYSTEM,)),  # so that its scans do not delay the prices
)
JOB_NAMES = [job.name for job in JOBS]
PRE_PUBLISH_JOBS = JOB_NAMES[: JOB_NAMES.index("publish")]
# No job reads their tables, so they may run for any published date.
REPORTING_JOBS = [job.name for job in JOBS if not any({*job.writes} & {*other.reads} for other in JOBS)]


def build_job_sorter() -> TopologicalSorter[str]:
    """Return a prepared sorter of `JOB_NAMES`."""
    sorter = TopologicalSorter(
        {job.name: [other.name for other in JOBS if {*other.writes} & {*job.reads}] for job in JOBS}
    )
    sorter.prepare()
    return sorter
