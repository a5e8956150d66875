"""The demo's input log and MLflow runs, from which tests compute expected metrics independently."""

import mlflow
import pandas as pd

from coldlift.tracking.runs import resolve_tracking_uri
from warehouse_reader import read_input_events, read_input_items, read_stored_table


def read_events_with_items(config):
    """Return the input events with their item's attributes, its `age` in days, and a `views` of 1."""
    events = read_input_events(config).join(read_input_items(config), on="item_id")
    return events.assign(views=1, age=pd.to_timedelta(events["day"] - events["launched_at"]).dt.days)


def get_mlflow_run(config, run_date):
    client = mlflow.MlflowClient(resolve_tracking_uri(config))
    return client.get_run(read_stored_table(config, "runs", run_date)["mlflow_run_id"].item())
