"""The MLflow runs and registered models of the demo's days."""

import json
import socket
import subprocess
import sys

import mlflow
import pandas as pd
import pytest

from coldlift import pipeline
from coldlift.engine.job_graph import JOB_NAMES
from coldlift.tracking.runs import resolve_tracking_uri
from warehouse_reader import find_files_containing, read_stored_table

PREDICT_SCRIPT = """
import json, sys
import mlflow, pandas as pd

mlflow.set_tracking_uri(sys.argv[1])
model = mlflow.pyfunc.load_model(sys.argv[2])
example_score = model.predict(model.input_example)["cold_score"][0]
scores = model.predict(pd.read_parquet(sys.argv[3]))["cold_score"].tolist()
output_names = model.metadata.signature.outputs.input_names()
print(json.dumps([output_names, example_score, scores, "coldlift.pipeline" in sys.modules]))
"""


def test_each_day_has_a_run_with_its_config_inputs_metrics_and_timings(config):
    client = mlflow.MlflowClient(resolve_tracking_uri(config))
    for record in read_stored_table(config, "runs").itertuples():
        run = client.get_run(record.mlflow_run_id)
        assert (run.info.status, run.info.run_name) == ("FINISHED", str(record.date))
        assert run.data.params["stages.budgets"] == "[60, 120, 240]"
        assert "files" in run.data.params["input_version.events"]
        assert all(run.data.metrics[f"{job}.seconds"] > 0 for job in JOB_NAMES)
        assert run.data.metrics["bids.bids"] == len(read_stored_table(config, "bids", record.date))
        assert client.get_model_version("coldlift", record.model_version).run_id == record.mlflow_run_id


def test_the_registered_model_reproduces_the_bids_in_a_new_process(spark, config, demo_dates, tmp_path):
    run_date = demo_dates[-1]
    bids = read_stored_table(config, "bids", run_date)[::300]
    unknown_pair = pd.DataFrame({"user_id": ["unknown_user"], "item_id": ["unknown_item"]})
    pairs = pd.concat([bids[["user_id", "item_id"]], unknown_pair])
    rows = pipeline.pair_features(config, run_date, spark.createDataFrame(pairs), spark=spark).toPandas()
    rows.to_parquet(tmp_path / "rows.parquet")
    model_uri = f"models:/coldlift/{read_stored_table(config, 'runs', run_date)['model_version'].item()}"
    command = [sys.executable, "-c", PREDICT_SCRIPT, resolve_tracking_uri(config), model_uri, "rows.parquet"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr

    output_names, example_score, scores, imports_pipeline = json.loads(process.stdout.splitlines()[-1])
    assert (output_names, imports_pipeline) == (["foundation_score", "cold_score"], False)
    assert 0 < example_score < 1
    scored_bids = bids.merge(rows.assign(score=scores), on=["user_id", "item_id"])
    assert scored_bids["score"].tolist() == pytest.approx(bids["bid"].tolist(), rel=1e-5)


def test_a_day_is_published_when_mlflow_times_out_and_is_logged_by_a_later_run(
    spark, load_config, demo_dates
):
    config, run_date = load_config(), demo_dates[-1]
    spark.sql(
        f"UPDATE delta.`{config.warehouse}/runs` SET mlflow_run_id = NULL WHERE date > '{demo_dates[0]}'"
    )
    with socket.create_server(("127.0.0.1", 0)) as server:  # it accepts connections, and never responds
        address = f"127.0.0.1:{server.getsockname()[1]}"
        outage_config = load_config(f"tracking={{uri: 'http://me:hunter22@{address}', timeout_seconds: 1}}")
        pipeline.run_job("plans", outage_config, run_date, spark=spark)
        result = pipeline.run_job("publish", outage_config, run_date, spark=spark)
    assert (result.status, result.model_version) == ("complete", None)
    assert result.warnings[0].startswith(f"Cannot log to MLflow at http://{address}: not done in 1 s.")
    assert "hunter22" not in repr(result)
    assert find_files_containing(outage_config, "hunter22") == []

    assert pipeline.run_job("publish", load_config("seed=1"), run_date, spark=spark).warnings == []
    records = read_stored_table(config, "runs").sort_values("date")
    assert records["model_version"].tolist() == ["1", "4", "5"]
    client = mlflow.MlflowClient(resolve_tracking_uri(config))
    late_run = client.get_run(records["mlflow_run_id"].iloc[1]).data
    assert (late_run.params["date"], late_run.params["seed"]) == (str(demo_dates[1]), "0")
    expected_cost = read_stored_table(config, "plan_roi", demo_dates[1]).query("plan == 'ads'")["cost"].item()
    assert late_run.metrics["plans.ads.cost"] == expected_cost


def test_mlflow_telemetry_is_disabled():
    assert mlflow.environment_variables.MLFLOW_DISABLE_TELEMETRY.get()
