"""`explain` on the demo's warehouse, as text and as JSON."""

import json

import pytest

from coldlift import cli, pipeline
from coldlift.errors import DataError
from warehouse_reader import read_input_events, read_stored_table


def test_an_exit_is_explained_as_json_and_as_text(spark, config_path, config, demo_dates, capsys):
    transition = read_stored_table(config, "transitions", demo_dates[-1]).query("action == 'exit'").iloc[0]
    item_id = transition["item_id"]
    potential = read_stored_table(config, "potentials", demo_dates[-1]).set_index("item_id").loc[item_id]
    events = read_input_events(config)
    boost_count = sum((events["item_id"] == item_id) & (events["channel"] == "boost"))

    cli.main(["explain", item_id, "--config", str(config_path), "--json"])
    explanation = json.loads(capsys.readouterr().out)
    assert (explanation["status"], explanation["potential"]["rank"]) == ("exited", potential["rank"])
    assert explanation["verdicts"][0]["action"] == "admit"
    assert explanation["verdicts"][-1]["threshold"] == transition["threshold"]
    assert sum(row["boost_exposures"] for row in explanation["delivery"]) == boost_count

    cli.main(["explain", item_id, "--config", str(config_path)])
    output = capsys.readouterr().out
    assert f"left its trial on {demo_dates[-1]}" in output
    assert f"{transition['clicks']} clicks in {transition['exposures']} views" in output
    assert transition["reason"] in output


@pytest.mark.parametrize(
    ("status", "expected"), [("queued", "rank higher"), ("holdout", "at random"), (None, "under 30 days old")]
)
def test_the_reason_for_having_no_trial_is_printed(
    spark, config_path, config, demo_dates, status, expected, capsys
):
    trials = read_stored_table(config, "item_state", demo_dates[-1])
    item_id = trials[trials["status"] == status]["item_id"].max() if status else "i000400"
    cli.main(["explain", item_id, "--config", str(config_path)])
    assert expected in capsys.readouterr().out


def test_an_unknown_item_id_is_rejected_and_not_interpreted_as_sql(spark, config):
    with pytest.raises(DataError, match='No item "x\' OR 1=1" was in the catalogue'):
        pipeline.explain(config, "x' OR 1=1", spark=spark)
