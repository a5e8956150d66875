"""`Booster.decide`, against the tables of worked examples and of reasons in docs/serving.md."""

from datetime import UTC, datetime, time
from pathlib import Path

import pytest

import warehouse_builder
from coldlift.serving import Booster, Reason

PAGE = (Path(__file__).parents[2] / "docs" / "serving.md").read_text()


def parse_markdown_table(table):
    names, _, *lines = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
    return [dict(zip(names, line, strict=True)) for line in lines]


PRICES, REQUESTS = map(
    parse_markdown_table, PAGE.partition("## Worked examples")[2].strip().split("\n\n")[1:3]
)


@pytest.fixture(scope="module")
def warehouse(tmp_path_factory):
    directory = tmp_path_factory.mktemp("examples")
    warehouse_builder.write_published_run(directory)
    rows = [
        {name: cell if name == "item_id" else float(cell) for name, cell in row.items()} for row in PRICES
    ]
    warehouse_builder.write_prices(directory, rows)
    return directory


@pytest.mark.parametrize("example", REQUESTS, ids=lambda example: example["Bids"])
def test_decide_matches_the_worked_example(warehouse, example):
    now = datetime.combine(warehouse_builder.BASE_TIME, time.fromisoformat(example["Time"]), UTC)
    item_ids, bids = zip(*(offer.split() for offer in example["Bids"].split(", ")), strict=True)
    booster = Booster(warehouse, refresh_seconds=None, clock=lambda: now)
    decision = booster.decide("anyone", item_ids, [*map(float, bids)], factor=float(example["Factor"]))
    assert decision.prices.tolist() == pytest.approx([*map(float, example["Prices"].split(","))], nan_ok=True)
    assert ", ".join(f"`{Reason(code).name}`" for code in decision.reasons) == example["Reasons"]
    assert ", ".join(decision.delivered) == example["Delivered"]
    assert len(decision.explain()) == len(item_ids)


def test_the_page_lists_every_reason_in_order():
    table = PAGE[PAGE.index("| Reason |") :].split("\n\n")[0]
    assert [row["Reason"].strip("`") for row in parse_markdown_table(table)] == [
        reason.name for reason in Reason
    ]
