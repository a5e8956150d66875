"""Executes every notebook cell by cell, with stubs for the globals that Databricks provides."""

import inspect
import io
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

import pytest
from matplotlib.figure import Figure

import warehouse_reader
from cluster import REPOSITORY_ROOT
from coldlift import pipeline
from coldlift.config import load

NOTEBOOK_PATHS = sorted((REPOSITORY_ROOT / "notebooks").glob("*.py"))


@dataclass
class Notebook:
    """A notebook file, and what it has displayed."""

    path: Path
    tables: list = field(default_factory=list)
    figures: list = field(default_factory=list)
    pages: list = field(default_factory=list)
    executed_cell_count: int = 0

    @property
    def cells(self):
        return self.path.read_text().split("# COMMAND ----------")

    def execute_cells(self, spark, **widget_values):
        """Execute all cells in one namespace. Each key of `widget_values` must be a declared widget."""
        assert self.cells[0].startswith("# Databricks notebook source\n")
        declared_values = {}

        def declare_widget(name, default, *_):
            declared_values[name] = str(widget_values.get(name, default))

        widgets = SimpleNamespace(
            text=declare_widget, dropdown=declare_widget, get=declared_values.__getitem__
        )
        namespace = {
            "spark": spark,
            "dbutils": SimpleNamespace(widgets=widgets),
            "display": self.record_display,
            "displayHTML": self.pages.append,
        }
        for cell in self.cells:
            exec(compile(cell, f"{self.path.name}, cell {self.executed_cell_count + 1}", "exec"), namespace)
            self.executed_cell_count += 1
        assert widget_values.keys() <= declared_values.keys()

    def record_display(self, value):
        """Render a figure or compute a DataFrame, so that errors surface as they would on Databricks."""
        if isinstance(value, Figure):
            value.savefig(io.BytesIO())
            self.figures.append(value)
        else:
            self.tables.append(value.toPandas())


def check_tour(notebook, spark, config_path, demo_dates, capsys):
    notebook.execute_cells(spark, directory=config_path.parent)
    assert len(notebook.figures) == 3
    assert "Stage funnel" in notebook.pages[0]
    assert f"As of {demo_dates[-1]}" in capsys.readouterr().out


def check_own_data(notebook, spark, config, demo_dates, tmp_path, capsys):
    """Tables with nonstandard column names are published into a catalog, in shadow mode."""
    run_date = demo_dates[0]
    spark.sql("CREATE SCHEMA boost")
    event_columns = (
        "user_id AS viewerId",
        "item_id AS video_id",
        "event_time AS shown_at",
        "click = 1 AS clicked",
    )
    events = spark.read.parquet(config.inputs.events.path).where(f"dt <= '{run_date}'")
    events.selectExpr(*event_columns).write.format("delta").saveAsTable("boost.impressions")
    item_columns = "item_id AS id", "category AS genre", "launched_at AS uploaded", "price"
    items = spark.createDataFrame(warehouse_reader.read_input_items(config).reset_index())
    items.selectExpr(*item_columns).write.saveAsTable("boost.videos")
    inputs = {"events": "boost.impressions", "items": "boost.videos"}
    draft_path, tracking_override = tmp_path / "coldlift.yaml", "tracking.uri=sqlite:///mlflow.db"

    notebook.execute_cells(spark, **inputs, catalog="boost", config=draft_path, overrides=tracking_override)

    assert f"Published {run_date} in shadow mode: nothing may be served" in capsys.readouterr().out
    transitions = notebook.tables[0]
    # Shadow mode has no capacity limit, so every cold item is admitted.
    assert set(transitions["item_id"]) == warehouse_reader.get_cold_item_ids(config, run_date)
    assert "Shadow mode: nothing is being boosted" in notebook.pages[0]
    live_config = load(draft_path, [tracking_override, "stages.shadow=false"])
    pipeline.run_job("pace", live_config, run_date, spark=spark)
    assert spark.table("boost.prices").count() == len(transitions)
    assert spark.table("boost.prices").where("remaining > 0 OR valid_until > slot").count() == 0


def check_try_a_policy(notebook, capsys):
    """Both policies are plotted, and the larger capacity gains more clicks for cold items."""
    notebook.execute_cells(
        None, market="video", days=3, users=400, seeds=1, changes="stages.capacity_share=0.2"
    )
    assert capsys.readouterr().out.count("Simulated: 3 days") == 2
    current_gain, changed_gain = (bar.get_width() for bar in notebook.figures[0].axes[0].patches)
    assert 0 < current_gain < changed_gain


def check_plan_roi(notebook, spark, config, config_path, demo_dates):
    """The stored costs are displayed, and a larger share for the ads lowers the value of the slates."""
    notebook.execute_cells(spark, config=config_path, date=demo_dates[-1], shares=0.15)
    plan_roi = warehouse_reader.read_stored_table(config, "plan_roi", demo_dates[-1]).sort_values("plan")
    assert notebook.tables[0]["cost"].tolist() == plan_roi["cost"].tolist()
    (_, logged_change), (share, value_change) = notebook.figures[1].axes[0].lines[0].get_xydata()
    assert logged_change == 0
    assert share == pytest.approx(0.15, abs=0.005)
    assert value_change < 0


def check_daily_run(notebook, spark, config, config_path, demo_dates):
    """Every item and every transition of the day is displayed."""
    run_date = demo_dates[-1]
    notebook.execute_cells(spark, config=config_path, date=run_date)
    status_counts, transitions = notebook.tables
    assert status_counts["count"].sum() == len(
        warehouse_reader.read_stored_table(config, "item_state", run_date)
    )
    assert len(transitions) == len(warehouse_reader.read_stored_table(config, "transitions", run_date))


# By notebook name. Each takes the notebook, and then fixtures.
OUTPUT_CHECKS = {
    "daily_run": check_daily_run,
    "own_data": check_own_data,
    "plan_roi": check_plan_roi,
    "tour": check_tour,
    "try_a_policy": check_try_a_policy,
}
SLOW_NOTEBOOKS = {"daily_run"}


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(path, id=path.stem, marks=pytest.mark.slow if path.stem in SLOW_NOTEBOOKS else ())
        for path in NOTEBOOK_PATHS
    ],
)
def test_notebook_executes_every_cell_and_displays_the_expected_output(path, request):
    assert path.stem in OUTPUT_CHECKS, f"Add a function that executes {path.name} to OUTPUT_CHECKS."
    notebook, check_output = Notebook(path), OUTPUT_CHECKS[path.stem]
    _, *fixture_names = inspect.signature(check_output).parameters
    check_output(notebook, *map(request.getfixturevalue, fixture_names))
    assert notebook.executed_cell_count == len(notebook.cells)


@pytest.mark.slow
def test_tour_in_an_empty_directory_reproduces_the_demo(spark, config, tmp_path):
    Notebook(REPOSITORY_ROOT / "notebooks" / "tour.py").execute_cells(spark, directory=tmp_path / "tour")
    tour_config = load(tmp_path / "tour" / "coldlift.yaml")
    # The notebook also calls `make_report`, which writes these two tables.
    assert warehouse_reader.find_differing_tables(config, tour_config) == ["anchors", "lift"]
