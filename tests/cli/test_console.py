from datetime import date
from pathlib import Path

from coldlift.cli import console
from coldlift.cli.console import terminal
from coldlift.config import load
from coldlift.pipeline import RunResult
from warehouse_reader import read_stored_table


def test_a_week_of_large_metrics_is_not_truncated_in_80_columns(capsys, monkeypatch):
    monkeypatch.setattr(console.stdout_console, "_width", 80)
    metrics = {
        "ingest": {"events": 1_234_567_890},
        "potentials": {"items": 7583},
        "stages": {"stage_1": 5, "graduate": 2},
        "bids": {"bids": 26_008_123},
        "publish": {},
    }
    results = [
        RunResult(date(2024, 1, day), "complete", metrics, 9, ["[red]id"], "1", "uri", {})
        for day in range(1, 8)
    ]
    console.print_run_summary(load(Path(__file__).parents[2] / "conf" / "kuairand.yaml"), results)
    output = capsys.readouterr()
    assert output.out.count("1,234,567,890") == output.out.count("26,008,123") == 7
    assert "cold items" in output.out
    assert "Warning, 2024-01-07: [red]id" in output.err


def test_control_characters_from_data_are_printed_escaped(capsys):
    value = "a\x1b[2J\x9b\u202eb"
    terminal.print_warnings([value])
    terminal.print_table(value, [value], [("label", value)])
    output = capsys.readouterr()
    assert (output.out + output.err).count(r"a\x1b[2J\x9b\u202eb") == 4


def test_the_run_summary_shows_the_roi_of_each_plan(config, demo_results, capsys):
    console.print_run_summary(config, demo_results)
    lines = [line.split() for line in capsys.readouterr().out.splitlines() if line.strip()]
    plans = read_stored_table(config, "plan_roi", demo_results[-1].date).dropna(subset="roi")
    assert len(plans) > 1
    for plan in plans.itertuples():
        assert (plan.plan, f"{plan.roi:,.1f}") in [(cells[0], cells[-1]) for cells in lines]
