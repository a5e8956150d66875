"""The decisions for many requests at once, against those for one request at a time."""

from collections import Counter

import numpy as np
import pyarrow as pa

from coldlift.serving import Reason
from coldlift.serving.frequency import ViewCounts
from coldlift.serving.snapshot import PriceSnapshot, UserSnapshot
from warehouse_builder import BASE_TIME, DEFAULT_PRICE_ROW, get_offset_time

SLOT = {"slot": BASE_TIME, "valid_until": get_offset_time(30), "top_k": 2, "halt": ""}
HOLDOUT = {"experiment": "spring", "user_holdout": 0.3}


def test_decide_batch_delivers_what_decide_request_does():
    rng, user_ids, item_ids = np.random.default_rng(0), [f"u{index}" for index in range(40)], [*"abcdefgh"]
    items = [
        {"item_id": item_id, "reach": rng.random(), "remaining": index}
        for index, item_id in enumerate(item_ids[:-1])
    ]
    price_rows = pa.Table.from_pylist([DEFAULT_PRICE_ROW | SLOT | HOLDOUT | item for item in items])
    pairs = [{"user_id": user_id, "item_id": item_id} for user_id in user_ids[1:] for item_id in item_ids]
    factor_rows = pa.table({"user_id": user_ids[:30], "factor": rng.uniform(0.5, 2, 30)})
    users = UserSnapshot.from_arrow(
        factor_rows, pa.Table.from_pylist([pair | {"bid": rng.uniform(0, 0.6)} for pair in pairs])
    )
    snapshot, view_counts = PriceSnapshot(price_rows, users), ViewCounts()
    view_rows = pa.Table.from_pylist([pair | {"views": rng.integers(4)} for pair in pairs])
    view_counts.merge_published_views(view_rows, price_rows, max_views=3)

    requests, expected, reason_counts = rng.choice(user_ids, 200).tolist(), [], Counter()
    for index, user_id in enumerate(requests):
        ids, bids = users.bids.get(user_id, ((), ()))
        decision = snapshot.decide_request(
            user_id, [*ids], bids, users.get_factor(user_id), BASE_TIME, view_counts
        )
        expected += [(index, item_id) for item_id in decision.delivered]
        reason_counts.update(decision.reasons)

    assert [*zip(*snapshot.decide_batch(requests, BASE_TIME, view_counts), strict=True)] == expected
    for name in (
        "HELD_OUT",
        "NOT_ON_TRIAL",
        "HALTED",
        "FREQUENCY_CAPPED",
        "UNDER_PRICE",
        "OVER_TOP_K",
        "DELIVERED",
    ):
        assert reason_counts[Reason[name]]
    assert snapshot.decide_batch(requests, get_offset_time(30), view_counts)[0].size == 0
