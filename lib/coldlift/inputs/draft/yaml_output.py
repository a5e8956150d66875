"""Rendering inferred column mappings as a YAML config with comments."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import yaml

from coldlift.config.base import replace_unprintable
from coldlift.config.settings import ExperimentConfig, StageConfig
from coldlift.inputs.draft.column_inference import PLACEHOLDER_EXPRESSION, InferredMapping

_COLUMN_COMMENTS = {
    "user_id": "the user who was shown the item",
    "item_id": "the same ids in events and in items",
    "event_time": "the time of the exposure; for a number give its unit, as in timestamp_millis(ms)",
    "click": "0 or 1, or a condition such as rating >= 4. Each row is one exposure",
    "event_id": "rows with the same event_id count once",
    "category": "an item's CTR is compared with that of its category",
    "launched_at": "an item is cold for stages.max_age_days from this time",
    "seller_id": "for stages.max_per_seller",
}
_IGNORED_COLUMN_COMMENT = "your column of this name has another meaning, and is ignored"


def render_config(
    mappings: Mapping[str, InferredMapping], directory: Path, warehouse: str | dict[str, str], timezone: str
) -> str:
    """Return the text of a config file in `directory`, in shadow mode, with `mappings` as its inputs."""
    stages, experiment = StageConfig(), ExperimentConfig()
    lines = [
        "# Drafted by `coldlift init` from the first rows of each input. Edit it, then run `coldlift check`.",
        _render_line(0, "warehouse", warehouse, "a directory or URI; or {catalog: main.boost}"),
        _render_line(0, "timezone", timezone, "for day boundaries, and for times that have no offset"),
        "\ninputs:",
        *(line for name, mapping in mappings.items() for line in _render_input(name, mapping, directory)),
        "\nstages:",
        _render_line(1, "shadow", True, "nothing is served. Turn it off once serving logs channel = 'boost'"),
        _render_line(1, "max_age_days", stages.max_age_days, "how long an item is cold"),
        _render_line(1, "budgets", [*stages.budgets], "the exposures of each stage"),
        _render_line(1, "capacity_share", stages.capacity_share, "the maximum share of exposures for trials"),
        "\nexperiment:",
        _render_line(1, "item_holdout", experiment.item_holdout, "0.1 measures the effect on new items"),
        _render_line(1, "user_holdout", experiment.user_holdout, "0.1 measures the effect on the platform"),
    ]
    return "\n".join(lines) + "\n"


def _render_input(input_name: str, mapping: InferredMapping, directory: Path) -> Iterator[str]:
    yield f"  {input_name}:"
    for key, value in mapping.sample.source_config.items():
        if key == "path" and ":/" not in value and Path(value).is_relative_to(directory):
            value = os.path.relpath(value, directory)  # stays valid if the directory is moved
        yield _render_line(2, key, value, "the file has no header" if key == "names" else "")
    if mapping.partition_date:
        yield _render_line(2, "partition_date", mapping.partition_date, "so that a run reads only its dates")
    yield "    columns:  # Coldlift's column: a Spark SQL expression on your columns"
    for target, expression in mapping.expressions.items():
        comment = _IGNORED_COLUMN_COMMENT if expression == "null" else _COLUMN_COMMENTS.get(target, "")
        if expression != target or comment:
            yield _render_line(3, target, expression, comment)
    for feature_type, features in mapping.features.items():
        if features:
            yield _render_line(2, feature_type, features, "features for the model")
    names = [column.sql_reference for column in mapping.unassigned_columns]
    used_names = (mapping.partition_date, *mapping.expressions.values())
    if unused_names := [name for name in names if name not in used_names]:
        label = f"Candidates for {PLACEHOLDER_EXPRESSION}" if mapping.unresolved_columns else "Not used"
        yield f"    # {label}: {replace_unprintable(', '.join(unused_names))}"


def _render_line(indent_level: int, key: str, value: object, comment: str = "") -> str:
    """Return `key: value` as one line of YAML in flow style, followed by `comment`."""
    entry = yaml.safe_dump(
        {key: value},
        default_flow_style=None if isinstance(value, list | dict) else False,
        default_style=None if str(value).isprintable() else '"',
        allow_unicode=True,
        width=10**6,
    )
    return "  " * indent_level + entry.strip() + (f"  # {comment}" if comment else "")
