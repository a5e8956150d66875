"""The latency of `Booster.decide` on 3,000 candidates, on one core, with up to a million active trials.

taskset -c 0 python -m benchmarks.speed.serving
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from deltalake import write_deltalake

from coldlift.serving import Booster
from coldlift.store.tables import FORMAT_VERSION

CANDIDATE_COUNT, REQUEST_COUNT, TOP_K = 3000, 1000, 100
USER_ID, USER_FACTOR = "user", 0.8


class LatencyResult(NamedTuple):
    decision_hashes: list[int]  # of the delivered ids of each request
    median_ms: float
    p99_ms: float


def format_item_ids(indices: np.ndarray) -> list[str]:
    return [f"item{index:08}" for index in indices.tolist()]


def write_warehouse(directory: str, item_count: int, rng: np.random.Generator) -> None:
    """Write one published day, with random prices for `item_count` items that are valid from now."""
    now = datetime.now(UTC)
    p40, speed_factor, reach = rng.uniform([0.01, 0.5, 0], [0.1, 3, 1], (item_count, 3)).T
    prices = {"item_id": format_item_ids(np.arange(item_count)), "p40": p40, "speed_factor": speed_factor}
    prices |= {"floor": p40, "reach": reach, "remaining": 50, "halt": "", "top_k": TOP_K, "edition": 1}
    prices |= {"slot": now, "valid_until": now + timedelta(1), "experiment": "coldlift", "user_holdout": 0.0}
    tables = {
        "runs": {"status": ["complete"], "attempt": 1, "format_version": FORMAT_VERSION, "edition": 1},
        "user_factors": {"user_id": [USER_ID], "factor": USER_FACTOR},
        "prices": prices,
    }
    for name, columns in tables.items():
        rows = pd.DataFrame(columns).assign(date=now.date())
        write_deltalake(f"{directory}/{name}", rows, partition_by=["date"])


def measure_latency(decide: Callable[[list[str], np.ndarray], list[str]], item_count: int) -> LatencyResult:
    """Time `decide(item_ids, bids)` on `REQUEST_COUNT` requests, each with new random candidates."""
    rng, decision_hashes, durations = np.random.default_rng(1), [], []
    for _ in range(REQUEST_COUNT):
        item_ids = format_item_ids(rng.choice(item_count, CANDIDATE_COUNT, replace=False))
        bids, start_time = rng.uniform(0, 0.15, CANDIDATE_COUNT), time.perf_counter()
        delivered_ids = decide(item_ids, bids)
        durations.append(time.perf_counter() - start_time)
        decision_hashes.append(hash(tuple(delivered_ids)))
    return LatencyResult(decision_hashes, *(1000 * np.percentile(durations, [50, 99])))


def decide_with_booster(booster: Booster, item_ids: list[str], bids: np.ndarray) -> list[str]:
    return booster.decide(USER_ID, item_ids, bids).delivered


def decide_with_loop(
    prices_by_item: Mapping[str, Mapping[str, float]], item_ids: list[str], bids: np.ndarray
) -> list[str]:
    """The baseline: the same decision from a Python loop over a dictionary."""
    winners = [
        (item["reach"], item_id)
        for item_id, bid in zip(item_ids, bids.tolist(), strict=True)
        if (item := prices_by_item[item_id])["remaining"] > 0
        and bid > max(item["p40"] * item["speed_factor"] * USER_FACTOR, item["floor"])
    ]
    return [item_id for _, item_id in sorted(winners)[:TOP_K]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--items", type=int, nargs="+", default=[10_000, 100_000, 1_000_000])
    item_counts, rng = parser.parse_args().items, np.random.default_rng(0)
    print("| Items on trial | Load, s | Median, ms | 99th percentile, ms | A plain loop's median, ms |")
    for item_count in item_counts:
        with tempfile.TemporaryDirectory() as directory:
            write_warehouse(directory, item_count, rng)
            start_time = time.perf_counter()
            booster = Booster(directory, refresh_seconds=None)
            load_seconds = time.perf_counter() - start_time
            prices = pd.read_parquet(f"{directory}/prices").set_index("item_id")
        result = measure_latency(partial(decide_with_booster, booster), item_count)
        prices_by_item = prices[["p40", "speed_factor", "floor", "remaining", "reach"]].to_dict("index")
        baseline = measure_latency(partial(decide_with_loop, prices_by_item), item_count)
        assert result.decision_hashes == baseline.decision_hashes
        latencies = f"{result.median_ms:.2f} | {result.p99_ms:.2f} | {baseline.median_ms:.2f}"
        print(f"| {item_count:,} | {load_seconds:.1f} | {latencies} |", flush=True)


if __name__ == "__main__":
    main()
