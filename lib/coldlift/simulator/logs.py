"""A simulation as files that `run` reads."""

import hashlib
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from coldlift.config import Config, load
from coldlift.errors import ConfigError
from coldlift.policy import Columns
from coldlift.simulator.interfaces import (
    MICROSECONDS_PER_MINUTE,
    MINUTES_PER_DAY,
    START_MICROSECONDS,
    to_simulated_date,
)
from coldlift.simulator.market import Market
from coldlift.simulator.settings import to_settings_dict

REPORT_FILENAME = "report.html"

_GENERATED_DIRECTORIES = ("inputs", "warehouse", "mlartifacts")
_GENERATED_FILES = ("coldlift.yaml", "mlflow.db", REPORT_FILENAME)


def prepare_output_directory(output_directory: Path, config: Config) -> Config:
    """Write the policy of `config` into `folder`, over an unedited simulation but nothing else."""
    file = output_directory / "coldlift.yaml"
    found = file.read_bytes() if file.is_file() else b""
    is_ours = found == _add_checksum_header(found.partition(b"\n")[2])
    if not is_ours and (
        taken := [
            name
            for name in (*_GENERATED_DIRECTORIES, *_GENERATED_FILES)
            if (output_directory / name).exists()
        ]
    ):
        raise ConfigError(
            f"{output_directory / taken[0]} exists, and is not as a simulation left it. "
            "Move it away, or give another folder with --out."
        )
    try:
        for name in _GENERATED_DIRECTORIES:
            shutil.rmtree(output_directory / name, ignore_errors=True)
        for name in _GENERATED_FILES[1:]:
            (output_directory / name).unlink(missing_ok=True)
        output_directory.mkdir(parents=True, exist_ok=True)
        blend = (
            config.blend.model_dump(mode="json", exclude_defaults=True) if config.inputs.blend_log else None
        )
        text = yaml.safe_dump(
            to_settings_dict(config, blend), sort_keys=False, default_flow_style=None, width=110
        )
        file.write_bytes(_add_checksum_header(text.encode()))
        (output_directory / "inputs" / "events").mkdir(parents=True)
    except OSError as error:
        raise ConfigError(f"Cannot write to {output_directory}: {error.strerror}.") from None
    return load(file)


def write_daily_inputs(config: Config, market: Market, events: Columns) -> None:
    """Add a day's events to the inputs of a `prepare`d config, and list the items launched by then."""
    day, inputs = (
        int(events["microsecond"][0] // (MINUTES_PER_DAY * MICROSECONDS_PER_MINUTE)),
        Path(str(config.inputs.items.path)).parent,
    )

    def add(name: str, rows: Columns, own: Columns) -> None:
        shared = {
            "user_id": market.users["user_id"].to_numpy()[rows["user"]],
            "item_id": market.items["item_id"].to_numpy()[rows["item"]],
            "event_time": _to_timestamps(rows["microsecond"]),
            "channel": np.where(rows["boost"], "boost", "natural"),
            "score": rows["score"],
        }
        pd.DataFrame(shared | own | {"dt": to_simulated_date(day)}).to_parquet(
            inputs / name, partition_cols=["dt"], index=False
        )

    flags = {name: events[name].astype(np.int32) for name in ("click", "pay", "completion")}
    add("events", events, flags | {"gmv": events["gmv"]})
    if rows := events.get("candidates"):
        plan_slot = _to_timestamps(rows["plan_slot"])
        add(
            "blend_log", rows, {"request_id": rows["request"], "shown": rows["shown"], "plan_slot": plan_slot}
        )
    market.items[market.launch_days <= day].to_csv(inputs / "items.csv", index=False)
    market.users.to_csv(inputs / "users.csv", index=False)


def _to_timestamps(microseconds: np.ndarray) -> np.ndarray:
    return (START_MICROSECONDS + microseconds).astype("datetime64[us]")


def _add_checksum_header(content: bytes) -> bytes:
    mark = hashlib.sha256(content).hexdigest()[:8]
    header = f"# Until this file is edited, `demo` and `simulate` may replace it and all it names ({mark}).\n"
    return header.encode() + content
