"""The command, its config, and the folder that it writes."""

import re

import pandas as pd
import pytest

from coldlift import cli
from coldlift.config import load
from coldlift.errors import ConfigError
from coldlift.simulator import logs
from coldlift.simulator.settings import build_simulation_config

THEIRS = """\
warehouse: s3://me:secret@bucket/boost
timezone: Asia/Shanghai
inputs:
  events: {path: nowhere, format: parquet}
  items: {table: main.items}
model: {foundation: din}
stages: {shadow: true, budgets: [40, 80, 160]}
"""


def test_simulate_tries_the_users_policy_and_writes_the_log_that_it_measured(tmp_path, capsys, caplog):
    (tmp_path / "theirs.yaml").write_text(THEIRS)
    given = {"config": tmp_path / "theirs.yaml", "market": "video", "users": 600, "days": 3, "out": tmp_path}
    cli.main(["simulate", *(f"--{name}={value}" for name, value in given.items()), "--set=stages.days=2"])
    printed, config = capsys.readouterr().out, load(tmp_path / "coldlift.yaml")
    assert (config.stages.budgets, config.stages.days, config.stages.shadow) == ((40, 80, 160), 2, False)
    assert config.warehouse == str(tmp_path / "warehouse")
    assert "deepfm is its foundation" in caplog.text
    assert "simulated with it off" in caplog.text

    log = pd.read_parquet(config.inputs.events.path)
    boosted = log[log["channel"] == "boost"]["event_time"].dt.day.value_counts().sort_index()
    assert boosted.index.tolist() == [8, 9, 10]
    assert (
        boosted <= 1.1 * config.stages.capacity_share * log.groupby("dt", observed=True).size().max()
    ).all()
    assert printed.startswith("Simulated: 3 days")
    assert re.search(rf"Boosted views +0 +{boosted[1:].mean():,.0f}\b", printed)
    assert "--date 2026-03-07 --until 2026-03-10" in printed


def test_a_simulation_replaces_an_earlier_one_and_nothing_else(tmp_path):
    config = build_simulation_config(None, ())
    (tmp_path / "warehouse").mkdir()
    with pytest.raises(ConfigError, match="not as a simulation left it"):
        logs.prepare_output_directory(tmp_path, config)
    (tmp_path / "warehouse").rmdir()
    (tmp_path / "notes.txt").touch()
    logs.prepare_output_directory(tmp_path, config)
    (tmp_path / "warehouse").mkdir()
    logs.prepare_output_directory(tmp_path, config)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["coldlift.yaml", "inputs", "notes.txt"]


def test_a_simulations_config_that_was_edited_is_the_users_own(tmp_path):
    config, file = (
        logs.prepare_output_directory(tmp_path, build_simulation_config(None, ())),
        tmp_path / "coldlift.yaml",
    )
    file.write_text(file.read_text().replace("inputs/events", "inputs/real"))
    with pytest.raises(ConfigError, match="not as a simulation left it"):
        logs.prepare_output_directory(tmp_path, config)
    assert "inputs/real" in file.read_text()


def test_a_setting_that_is_not_simulated_is_refused():
    with pytest.raises(ConfigError, match="would change nothing"):
        build_simulation_config(None, ["timezone=Asia/Tokyo"])
