"""Detecting a small dataset from the sizes of local files."""

import pytest

from coldlift.config import load
from coldlift.store import sizes

CONFIG = """\
warehouse: warehouse
inputs:
  events: {path: "log/dt=*", format: csv}
  items: {path: items.csv, format: csv}
"""


FILES = (
    "items.csv",
    "log/dt=1/part",
    "warehouse/events/part",
    *(f"warehouse/bids/date={day}/part" for day in (1, 2)),
)


@pytest.fixture
def data_directory(tmp_path):
    for name in (*FILES, "elsewhere/part"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "log" / "dt=1" / "hour=2").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "coldlift.yaml").write_text(CONFIG)
    return tmp_path


@pytest.mark.parametrize("large_file", [*FILES, "elsewhere/part"])
def test_one_large_file_makes_a_dataset_large_unless_it_is_an_older_bids_partition(
    data_directory, large_file
):
    (data_directory / large_file).write_bytes(bytes(sizes.MAX_SMALL_DATA_BYTES + 1))
    assert sizes.is_small_dataset(load(data_directory / "coldlift.yaml")) == ("date=1" in large_file)


@pytest.mark.parametrize("override", ["inputs.events.path=s3://b/log", "warehouse=s3://b/w", "warehouse=new"])
def test_a_remote_dataset_or_a_new_warehouse_is_not_small(data_directory, override):
    assert not sizes.is_small_dataset(load(data_directory / "coldlift.yaml", [override]))
