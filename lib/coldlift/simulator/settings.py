"""A simulation's config: the user's policy settings, on the inputs of a simulated marketplace."""

import json
import logging
import re
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path

from coldlift.config import Config, load
from coldlift.config.loading import validate_config
from coldlift.errors import ConfigError
from coldlift.schemas.fields import JsonObject
from coldlift.simulator.marketplaces import Promotion

_POLICY_SECTIONS = ("seed", "model", "potentials", "stages", "bidding", "experiment")
_FORCED_OVERRIDES = (
    "model.foundation=deepfm",
    "model.shards=1",
    "stages.shadow=false",
    "stages.eligible=null",
)
_LOG_FORMAT = {"format": "parquet", "partition_date": "dt"}
_BASE_SETTINGS: JsonObject = {
    "title": "A simulated marketplace: every figure is simulated",
    "warehouse": "warehouse",
    "inputs": {
        "events": {"path": "inputs/events", **_LOG_FORMAT, "outcomes": {"completion": "completion"}},
        "items": {"path": "inputs/items.csv", "format": "csv", "numeric": ["photo_score", "price"]},
        "users": {
            "path": "inputs/users.csv",
            "format": "csv",
            "categorical": ["interest"],
            "numeric": ["age"],
        },
    },
}


def build_simulation_config(
    config_path: str | Path | None, overrides: Sequence[str], promotions: Sequence[Promotion] = ()
) -> Config:
    """Return the policy settings of `config_path`, or the defaults, with `overrides` and simulated inputs.

    The plans are those of `promotions`, because the user's plans select items that the market lacks.
    """
    sections = (*_POLICY_SECTIONS, "blend") if promotions else _POLICY_SECTIONS
    blend_overrides, policy_overrides = list[str](), list[str]()
    for override in overrides:
        if (section := re.split("[.=]", override.strip())[0]) not in sections:
            raise ConfigError(
                f"--set {override} would change nothing: only {', '.join(sections)} are simulated here."
            )
        (blend_overrides if section == "blend" else policy_overrides).append(override)
    if config_path:
        config = load(config_path, policy_overrides)
    else:
        config = validate_config(deepcopy(_BASE_SETTINGS), policy_overrides, Path(), "--set")
    _warn_of_ignored_settings(config)
    plans = [
        {"name": promotion.name, "where": f"{promotion.name} = 1", "target_share": promotion.target_share}
        for promotion in promotions
    ]
    settings = _build_settings(config, {"anchor": "completion", "plans": plans} if plans else None)
    return validate_config(settings, (*_FORCED_OVERRIDES, *blend_overrides), Path(), "The simulated config")


def to_settings_dict(config: Config) -> JsonObject:
    """Return the content of a config file for a `config` from `build_simulation_config`."""
    blend_settings = config.blend.model_dump(mode="json", exclude_defaults=True)
    return _build_settings(config, blend_settings if config.inputs.blend_log else None)


def to_engine_settings(config: Config) -> list[str]:
    """Return the `settings` with which `Engine` decides as the Spark jobs do under `config`."""
    return [f"{section}={json.dumps(value)}" for section, value in to_settings_dict(config).items()]


def _build_settings(config: Config, blend_settings: JsonObject | None) -> JsonObject:
    policy_settings = config.model_dump(mode="json", include={*_POLICY_SECTIONS}, exclude_defaults=True)
    settings = deepcopy(_BASE_SETTINGS) | policy_settings
    if blend_settings is not None:
        settings["inputs"]["blend_log"] = {"path": "inputs/blend_log", **_LOG_FORMAT}
        settings["blend"] = blend_settings
    return settings


def _warn_of_ignored_settings(config: Config) -> None:
    warn = logging.getLogger("coldlift").warning
    if config.model.foundation != "deepfm":
        warn("The simulated marketplace has no ranker, vectors or click order, so deepfm is its foundation.")
    if config.stages.shadow:
        warn("Shadow mode serves nothing, so the policy is simulated with it off.")
    if config.stages.eligible:
        warn("The simulated marketplace has other items, so stages.eligible is left out.")
    if config.blend.plans:
        warn("Your plans are not simulated. The marketplace feed has its own.")
