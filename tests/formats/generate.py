"""Write the warehouse fixture of the installed release: `python tests/formats/generate.py EMPTY_DIRECTORY`.

Run it once per storage format, with the release that introduced the format. It uses only documented
interfaces, and all data are simulated. `FORMAT.tar.xz` is written beside this file, and contains:

- `coldlift.yaml` and `inputs/`, which extend one day past the last published day;
- `warehouse/`, with rows in every public table;
- `model/`, the last registered model, without its bundled copy of the package;
- `served.json`, what that release's `Booster` returned for every user.
"""

import json
import shutil
import sys
import tarfile
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
from deltalake import DeltaTable

from coldlift import pipeline
from coldlift.config import load
from coldlift.serving import Booster
from coldlift.store import session

CONFIG_YAML = """\
warehouse: warehouse
inputs:
  events: {path: inputs/events, format: csv, outcomes: {completion: completion}}
  items: {path: inputs/items.csv, format: csv, numeric: [price]}
  users: {path: inputs/users.csv, format: csv, categorical: [segment]}
  blend_log: {path: inputs/blend_log, format: csv}
model: {embedding_size: 4, hidden: [8]}
stages: {budgets: [40, 80, 160], days: 2, min_exposures: 10, capacity_share: 0.25}
experiment: {name: fixture, item_holdout: 0.2, user_holdout: 0.2}
blend:
  plans:
    - {name: ads, where: "category = 'ad'", target_share: 0.1}
    - {name: sale, where: price < 15, weight: 0.2}
"""
HISTORY_DATES = [date(2026, 3, 1), date(2026, 3, 2)]
PUBLISHED_DATES = [date(2026, 3, 3), date(2026, 3, 4), date(2026, 3, 5)]
NEXT_DATE = date(2026, 3, 6)
FORGOTTEN_USER_ID = "user-0007"
PAUSE_CONDITION = "seller_id = 'seller-1'"
USER_COUNT, ITEM_COUNT, WARM_ITEM_COUNT = 100, 64, 36
REQUESTS_PER_DAY, RETRIEVED_COUNT, SLATE_SIZE = 200, 6, 4


class Marketplace:
    """Users and items with known click rates, whose requests are served by the warehouse in `directory`."""

    def __init__(self, directory):
        self.directory, self.rng = directory, np.random.default_rng(0)
        indices = np.arange(ITEM_COUNT)
        self.users = pd.DataFrame(
            {"segment": self.rng.choice(["toys", "books"], USER_COUNT)},
            pd.Index([f"user-{index:04}" for index in range(USER_COUNT)], name="user_id"),
        )
        self.items = pd.DataFrame(
            {
                "category": np.where(indices < 4, "ad", self.rng.choice(["toys", "books"], ITEM_COUNT)),
                "launched_at": np.where(indices < WARM_ITEM_COUNT, "2025-12-01", "2026-03-01"),
                "seller_id": [f"seller-{index % 5}" for index in indices],
                "price": self.rng.integers(5, 60, ITEM_COUNT),
            },
            pd.Index([f"item-{index:04}" for index in indices], name="item_id"),
        )
        self.item_ctrs = pd.Series(self.rng.beta(3, 9, ITEM_COUNT), self.items.index)
        popularity = np.where(indices < WARM_ITEM_COUNT, 1.0, 0.15)
        self.retrieval_probabilities = popularity / popularity.sum()
        for name in ("events", "blend_log"):
            (directory / "inputs" / name).mkdir(parents=True)
        self.users.to_csv(directory / "inputs" / "users.csv")
        self.items.to_csv(directory / "inputs" / "items.csv")

    def compute_ctrs(self, user_id, item_ids):
        is_preferred = self.items["category"][item_ids] == self.users["segment"][user_id]
        return (self.item_ctrs[item_ids] * np.where(is_preferred, 1.4, 0.6)).round(3)

    def write_logs(self, day):
        """Serve the requests of `day` from the last published day, and write their logs."""
        now = datetime.combine(day, time(), UTC)
        booster = Booster(self.directory / "warehouse", bids=True, refresh_seconds=None, clock=lambda: now)
        events, candidates = [], []
        for request_index in range(REQUESTS_PER_DAY):
            now = datetime.combine(day, time(), UTC) + timedelta(days=request_index / REQUESTS_PER_DAY)
            user_id = self.rng.choice(self.users.index)
            delivered = booster.decide(user_id).delivered[:2]
            retrieved_ids = self.rng.choice(
                self.items.index, RETRIEVED_COUNT, replace=False, p=self.retrieval_probabilities
            )
            ctrs = self.compute_ctrs(user_id, [*dict.fromkeys([*retrieved_ids, *delivered])])
            blend = booster.blend(ctrs.index, ctrs.to_numpy(), SLATE_SIZE, delivered=delivered)
            booster.count(blend.boosted)
            for row in blend.log(f"{day}-{request_index}", user_id):
                candidates.append(row)
                if row["shown"]:
                    click = int(self.rng.random() < row["score"])
                    events.append(row | {"click": click, "completion": click * self.rng.integers(2)})
        shared_columns = ["user_id", "item_id", "event_time", "channel", "score"]
        events = pd.DataFrame(events)[[*shared_columns, "click", "completion"]]
        if day == PUBLISHED_DATES[1]:  # one dated and one undated row for `rejected`
            events.loc[0, "item_id"], events.loc[1, "event_time"] = None, None
        events.to_csv(self.directory / "inputs" / "events" / f"{day}.csv", index=False)
        if day not in HISTORY_DATES:
            candidates = pd.DataFrame(candidates)[[*shared_columns, "request_id", "shown", "plan_slot"]]
            candidates.to_csv(self.directory / "inputs" / "blend_log" / f"{day}.csv", index=False)


def populate_warehouse(config, marketplace):
    spark, last_date = session.get(brief=True), PUBLISHED_DATES[-1]
    for day in [*HISTORY_DATES, *PUBLISHED_DATES]:
        marketplace.write_logs(day)
        if day == last_date:
            pipeline.pause(config, reason="incident")
            pipeline.resume(config)
            pipeline.pause(config, PAUSE_CONDITION, "seller under review")
        if day in PUBLISHED_DATES:
            pipeline.run(config, day)
    marketplace.write_logs(NEXT_DATE)
    pipeline.pace_slot(config, f"{NEXT_DATE}T09:00")
    pairs = [
        (user_id, item_id)
        for user_id in marketplace.users.index[:10]
        for item_id in marketplace.items.index[::8]
    ]
    pipeline.score_pairs(config, last_date, spark.createDataFrame(pairs, "user_id string, item_id string"))
    pipeline.evaluate(config, last_date, last_date)
    pipeline.make_report(config)  # writes `lift` and `anchors`
    pipeline.forget(config, [FORGOTTEN_USER_ID])


def record_responses(directory, marketplace):
    """Write `served.json`: each user's decision and slate, in the slot that `pace` priced."""
    now = datetime.combine(NEXT_DATE, time(9, 5), UTC)
    booster = Booster(directory / "warehouse", bids=True, refresh_seconds=None, clock=lambda: now)
    responses = {}
    for user_id in marketplace.users.index:
        decision = booster.decide(user_id)
        delivered = decision.delivered[:2]
        scores = marketplace.compute_ctrs(user_id, [*marketplace.items.index[2:8], *delivered])
        blend = booster.blend(scores.index, scores.to_numpy(), SLATE_SIZE, delivered=delivered)
        responses[user_id] = {
            "delivered": decision.delivered,
            "scores": scores.to_dict(),
            "shown": blend.shown,
            "final": blend.final.tolist(),
        }
    (directory / "served.json").write_text(json.dumps({"time": now.isoformat(), "responses": responses}))


def write_archive(directory):
    runs = DeltaTable(directory / "warehouse" / "runs").to_pyarrow_dataset().sort_by("date").to_table()
    last_run = runs.to_pylist()[-1]
    mlflow.set_tracking_uri(f"sqlite:///{directory / 'mlflow.db'}")
    mlflow.artifacts.download_artifacts(
        f"models:/coldlift/{last_run['model_version']}", dst_path=directory / "model"
    )
    shutil.rmtree(directory / "model" / "code" / "coldlift")

    def exclude_checksums(member):
        return None if member.name.endswith(".crc") else member

    with tarfile.open(Path(__file__).with_name(f"{last_run['format_version']}.tar.xz"), "w:xz") as archive:
        for name in ("coldlift.yaml", "inputs", "warehouse", "model", "served.json"):
            archive.add(directory / name, name, filter=exclude_checksums)


def generate_fixture(directory):
    marketplace = Marketplace(directory)
    (directory / "coldlift.yaml").write_text(CONFIG_YAML)
    populate_warehouse(load(directory / "coldlift.yaml"), marketplace)
    record_responses(directory, marketplace)
    write_archive(directory)


if __name__ == "__main__":
    generate_fixture(Path(sys.argv[1]).resolve())
