"""The Spark jobs, run on the demo's log, against the in-memory engine that served it."""

import pandas as pd

from warehouse_reader import read_stored_table


def test_spark_reaches_the_engines_item_states_on_every_day(config, demo_dates, demo_engine):
    for run_date in demo_dates:
        expected = demo_engine.read_table("item_state", run_date).set_index("item_id").sort_index()
        actual = read_stored_table(config, "item_state", run_date).set_index("item_id").sort_index()
        pd.testing.assert_frame_equal(actual, expected, check_like=True)
    assert {"queued", "active", "exited", "withdrawn"} <= set(actual["status"])
    assert actual["stage"].max() > 1
