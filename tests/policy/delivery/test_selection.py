import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from coldlift.policy.delivery import selection
from coldlift.policy.delivery.selection import Reason

PROBABILITY = st.sampled_from([0.0, 0.125, 0.25, 0.5, 1.0])
OFFER = st.fixed_dictionaries(
    {
        "request_index": st.integers(0, 2),
        "priority": st.integers(-1, 4),
        "bid": PROBABILITY | st.sampled_from([np.nan, np.inf, 7.0, -1.0]),
        **dict.fromkeys(("p40", "speed_factor", "floor"), PROBABILITY),
        "factor": st.sampled_from([0.5, 2.0]),
        "remaining": st.integers(0, 3),
        "is_capped": st.sampled_from([False, False, True]),
    }
)


def is_deliverable(offer):
    price = max(offer["p40"] * offer["speed_factor"] * offer["factor"], offer["floor"])
    is_served = offer["priority"] >= 0 and offer["remaining"] > 0 and not offer["is_capped"]
    return is_served and price < offer["bid"] <= 1


@given(st.lists(OFFER, min_size=1, max_size=40), st.integers(1, 3))
def test_each_request_gets_its_first_top_k_items_whose_bids_exceed_their_prices(offers, top_k):
    expected = []
    for request_index in range(3):
        index_by_priority = {}
        for index, offer in enumerate(offers):
            if offer["request_index"] == request_index and is_deliverable(offer):
                index_by_priority.setdefault(offer["priority"], index)
        expected += [index_by_priority[priority] for priority in sorted(index_by_priority)[:top_k]]
    columns = {name: np.array([offer[name] for offer in offers]) for name in offers[0]}
    reasons, _, indices = selection.select_deliveries(columns, top_k)
    assert indices.tolist() == expected
    assert np.flatnonzero(reasons == Reason.DELIVERED).tolist() == sorted(expected)


def test_smallest_reach_has_priority_and_item_ids_break_ties():
    order = selection.sort_by_priority(np.array(["b", "a", "c"], object), np.array([0.5, 0.5, 0.1]))
    assert order.tolist() == [2, 1, 0]
