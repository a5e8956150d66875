"""Every table of the warehouse. Each has a column `date` before these, and is partitioned by it."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

from coldlift.errors import StateError
from coldlift.schemas import blending, control, delivery, events, metrics, model, trials
from coldlift.schemas.fields import get_fields, to_sql_type

# Increment when a table changes so that an earlier release would misread it.
FORMAT_VERSION = 4
MIN_FORMAT_VERSION = 3

_MAX_FORGETTABLE_ROWS = 100


def require_known_format(versions: Collection[int]) -> None:
    """Raise `StateError` unless this release reads every `format_version` of the table `runs`."""
    if (newest := max(versions, default=FORMAT_VERSION)) > FORMAT_VERSION:
        raise StateError(
            f"The warehouse is in format {newest}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade Coldlift."
        )
    if (oldest := min(versions, default=FORMAT_VERSION)) < MIN_FORMAT_VERSION:
        raise StateError(
            f"The warehouse is in format {oldest}, which was never released. This release reads format "
            f"{MIN_FORMAT_VERSION} and later. Set `warehouse` to an empty location, and run from the inputs."
        )


@dataclass(frozen=True, eq=False)
class Table:
    """A Delta table. It has the partition column `date`, followed by the fields of `schema`."""

    name: str
    schema: type
    retention_days: int | None  # None keeps every date
    data_skipping_columns: str | None = None  # None for all. Each one slows a write
    user_id_sql: str | None = None  # the user of a row, for `forget`
    added_columns: tuple[str, ...] = ()  # missing from a table of format 3 until its next write

    @cached_property
    def columns(self) -> dict[str, str]:
        """The Spark SQL type of each field."""
        return {name: to_sql_type(field.data_type) for name, field in get_fields(self.schema).items()}

    @property
    def statistics_properties(self) -> dict[str, str]:
        """The Delta properties that keep user ids out of the minimum and maximum values in its log."""
        if self.data_skipping_columns:
            return {"delta.dataSkippingStatsColumns": self.data_skipping_columns}
        return {"delta.dataSkippingNumIndexedCols": "0"} if self.user_id_sql else {}

    def has_lost_rows(self, committed_count: int, actual_count: int, has_forgotten_users: bool) -> bool:
        """Whether a date has too few rows. `forget` may delete some rows, or all of a small partition."""
        if self.user_id_sql and has_forgotten_users:
            return actual_count == 0 and committed_count > _MAX_FORGETTABLE_ROWS
        return actual_count < committed_count


_ADDED_TRIAL_COLUMNS = ("excess", "unlogged")

# Public tables, which a serving stack or an analyst reads.
RUNS = Table("runs", control.RunRow, None, added_columns=("row_counts", "log_volumes"))
USER_SAMPLE = Table("user_sample", trials.UserSample, 30, user_id_sql="user_id")
POTENTIALS = Table("potentials", trials.Potentials, 400)
ITEM_STATE = Table("item_state", trials.TrialState, 400, added_columns=_ADDED_TRIAL_COLUMNS)
TRANSITIONS = Table("transitions", trials.TransitionRow, None)
USER_FACTORS = Table("user_factors", delivery.UserFactors, 7, user_id_sql="user_id")
BIDS = Table("bids", delivery.Bids, 7, user_id_sql="user_id")
BOOST_VIEWS = Table("boost_views", delivery.BoostViews, 30, user_id_sql="user_id")
PRICES = Table("prices", delivery.Prices, 30, added_columns=("pauses_applied_at",))
ALIGNMENT = Table("alignment", blending.AlignmentRow, None)
PLAN_ITEMS = Table("plan_items", blending.PlanItems, 30)
PLAN_PARAMS = Table("plan_params", blending.PlanParameterRow, None)
PLAN_SLOTS = Table(
    "plan_slots", blending.PlanSlotRow, 30, added_columns=("daily_bias", "daily_until", "pauses_applied_at")
)
PLAN_EXCLUSIONS = Table("plan_exclusions", blending.PlanExclusions, 7)
PLAN_EFFECTS = Table("plan_effects", blending.PlanEffectRow, 30)
PLAN_ROI = Table("plan_roi", blending.PlanRoiRow, None)
SCORE_DISTRIBUTIONS = Table("score_distributions", blending.ScoreDistributionRow, None)
ANCHORS = Table("anchors", blending.AnchorRow, None)
ECOSYSTEM = Table("ecosystem", metrics.EcosystemRow, None)
LIFT = Table("lift", metrics.LiftRow, None, added_columns=("difference", "difference_low", "difference_high"))
SCORES = Table("scores", model.Scores, 7, user_id_sql="user_id")
PREDICTIONS = Table("predictions", model.Predictions, 90, user_id_sql="user_id")
REJECTED = Table("rejected", events.RejectedRows, 90, user_id_sql="user_id")

# Operator commands. `date` is the date of the command.
PAUSES = Table("pauses", control.PauseRow, None)
PAUSED_ITEMS = Table("paused_items", control.PausedItems, None)
FORGOTTEN = Table("forgotten", control.ForgottenUsers, None)
CONTROL_COUNTS = Table("control_counts", control.ControlCountRow, None)

# Working tables of the daily jobs.
REJECTED_DIGESTS = Table("rejected_digests", events.RejectedDigests, None)
EVENTS = Table("events", events.Events, 400, "day,event_time", user_id_sql="user_id")
COUNTS = Table("counts", events.Counts, 400, "level,day", user_id_sql="CASE WHEN level != 'item' THEN id END")
ITEM_FEATURES = Table("item_features", events.ItemFeatures, 30)
USER_FEATURES = Table("user_features", events.UserFeatures, 30, user_id_sql="user_id")
CURVES = Table("curves", delivery.Curves, 7)
WEIGHTS = Table("weights", model.Weights, 30, "part", user_id_sql="CASE WHEN part = 'user' THEN key END")
VERDICTS = Table("verdicts", trials.Verdicts, 1, added_columns=_ADDED_TRIAL_COLUMNS)

# Working tables of `evaluate`.
EVALUATIONS = Table("evaluations", model.EvaluationRow, None)
EVALUATION_EVENTS = replace(EVENTS, name="evaluation_events", retention_days=1)
EVALUATION_COUNTS = replace(COUNTS, name="evaluation_counts", retention_days=1)
EVALUATION_ITEMS = replace(ITEM_FEATURES, name="evaluation_items", retention_days=1)
EVALUATION_USERS = replace(USER_FEATURES, name="evaluation_users", retention_days=1)
EVALUATION_EXAMPLES = Table("evaluation_examples", model.EvaluationExamples, 1, "day", user_id_sql="user_id")
EVALUATION_STEPS = Table(
    "evaluation_steps", model.EvaluationSteps, 1, "step,part", f"coalesce(user_id, {WEIGHTS.user_id_sql})"
)
EVALUATION_TABLES = (
    *(EVALUATION_EVENTS, EVALUATION_COUNTS, EVALUATION_ITEMS, EVALUATION_USERS),
    *(EVALUATION_EXAMPLES, EVALUATION_STEPS, PREDICTIONS),
)

# The tables whose rows of one day are read by later days, and by that day's `pace` and serving.
DAILY_STATE_TABLES = (
    *(EVENTS, COUNTS, ITEM_FEATURES, USER_FEATURES, WEIGHTS),
    *(ITEM_STATE, TRANSITIONS, BOOST_VIEWS, ALIGNMENT, PLAN_ITEMS, PLAN_PARAMS),
)
SERVED_STATE_TABLES = (USER_FACTORS, BIDS, CURVES)

TABLES_BY_NAME = {table.name: table for table in list(globals().values()) if isinstance(table, Table)}
