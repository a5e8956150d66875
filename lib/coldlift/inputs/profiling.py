"""Reading and validating many days of events with the catalogs, for commands that do not record them."""

from collections.abc import Callable, Mapping
from datetime import date
from functools import partial
from typing import NamedTuple

import narwhals as nw
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from coldlift.concurrency import run_in_parallel
from coldlift.engine.inputs import RowCounts
from coldlift.engine.predictor import build_input_spec, build_model_spec, pin_ranker_version
from coldlift.engine.validation.catalog import check_id_match_rates
from coldlift.engine.validation.volume import EventProfile, profile_events
from coldlift.inputs.parsing import select_accepted_rows
from coldlift.inputs.reader import InputReader, translate_input_errors
from coldlift.inputs.validation import check_rejected_share, count_rows
from coldlift.model.spec import ModelSpec
from coldlift.tracking.ranker import MlflowRankerRegistry
from coldlift.transforms.frames import Frame


class InputProfile(NamedTuple):
    """The accepted rows of the inputs."""

    events: DataFrame
    catalog_rows: dict[str, DataFrame]  # of "item", and of "user" if that input is configured
    event_profile: EventProfile
    spec: ModelSpec  # of the configured model
    warnings: list[str]


def profile_inputs(
    reader: InputReader,
    start_date: date,
    end_date: date,
    same_day_clicks_only: bool = False,
    count_event_rows: Callable[[DataFrame], RowCounts] = count_rows,
) -> InputProfile:
    """Return the inputs of `reader.read_events` and the catalogs, if they pass the checks of `quality`.

    `count_event_rows` classifies the events, if any is rejected.
    """
    config = reader.config
    entity_types = ("item", "user") if config.inputs.users else ("item",)
    events, *results = run_in_parallel(
        partial(reader.read_events, start_date, end_date, same_day_clicks_only),
        *(partial(reader.read_input_with_counts, f"{entity_type}s") for entity_type in entity_types),
    )
    catalog_rows = {
        name: select_accepted_rows(rows) for name, (rows, _) in zip(entity_types, results, strict=True)
    }
    catalogs = {entity_type: nw.from_native(rows) for entity_type, rows in catalog_rows.items()}
    with translate_input_errors("events"):
        profile = profile_parsed_events(events, catalogs, config.timezone)
        event_counts = count_event_rows(events) if profile.rejected_count else RowCounts(0)
    warnings = check_rejected_share("inputs.events", event_counts, config.quality)
    for entity_type, (_, row_counts) in zip(entity_types, results, strict=True):
        warnings += check_rejected_share(f"inputs.{entity_type}s", row_counts, config.quality)
    warnings += check_id_match_rates(profile, catalogs)
    spec = build_model_spec(build_input_spec(config, catalogs["item"], catalogs.get("user")), config)
    spec = pin_ranker_version(spec, MlflowRankerRegistry(config))
    return InputProfile(select_accepted_rows(events), catalog_rows, profile, spec, warnings)


def profile_parsed_events(events: DataFrame, catalogs: Mapping[str, Frame], timezone: str) -> EventProfile:
    """Return `profile_events` of `events`, whose rejected rows have a `reason`."""
    rows = events.withColumn("event_time", F.when(F.col("reason").isNull(), F.col("event_time")))
    return profile_events(nw.from_native(rows), catalogs, timezone)
