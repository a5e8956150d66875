"""The AUC that sharded training loses, on a simulated log of three million events.

python -m benchmarks.predictor.shards DIRECTORY
"""

import argparse
from pathlib import Path

from benchmarks.predictor.evaluation_tables import EVENT_COLUMNS, format_gain, read_partition
from coldlift import pipeline
from coldlift.config import load
from coldlift.model.metrics import compare_scores
from coldlift.simulator.interfaces import Policy, to_simulated_date
from coldlift.simulator.logs import prepare_output_directory, write_daily_inputs
from coldlift.simulator.loop import simulate_days
from coldlift.simulator.market import Market
from coldlift.simulator.marketplaces import MARKET_SPECS
from coldlift.simulator.settings import build_simulation_config

DAY_COUNT, TEST_START_DATE = 10, to_simulated_date(7)
SHARD_COUNTS = (1, 8, 64)


def write_simulated_log(output_directory: Path, user_count: int) -> None:
    config = prepare_output_directory(output_directory, build_simulation_config(None, ()))
    market = Market(MARKET_SPECS["shop"].replace_user_count(user_count), DAY_COUNT, seed=1)
    for events in simulate_days(market, Policy(), config, DAY_COUNT):
        write_daily_inputs(config, market, events)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--users", type=int, default=15_000, help="default: %(default)s")
    arguments = parser.parse_args()
    write_simulated_log(arguments.directory, arguments.users)
    print("| Shards | Foundation AUC | Stack AUC | Stack, against one shard | Predicted/actual, each |")
    scores_by_shard_count = {}
    for shard_count in SHARD_COUNTS:
        config = load(arguments.directory / "coldlift.yaml", [f"model.shards={shard_count}"])
        report = pipeline.evaluate(config, TEST_START_DATE).report["all"]
        predictions = read_partition(config, "predictions", TEST_START_DATE).to_pandas()
        predictions = predictions.sort_values(EVENT_COLUMNS, ignore_index=True)
        scores_by_shard_count[shard_count] = predictions["cold_score"]
        scores = {"unsharded": scores_by_shard_count[1], "sharded": predictions["cold_score"]}
        gain, foundation, stack = (
            compare_scores(predictions, scores)["gain"],
            report["foundation"],
            report["stack"],
        )
        print(
            f"| {shard_count} | {foundation['auc'].value:.4f} | {stack['auc'].value:.4f} "
            f"| {format_gain(gain['auc'])} "
            f"| {foundation['calibration'].value:.3f}, {stack['calibration'].value:.3f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
