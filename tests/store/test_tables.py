import re
from pathlib import Path

from coldlift.store import tables


def test_the_manual_lists_every_table_with_its_declared_retention():
    manual = (Path(__file__).parents[2] / "docs" / "tables.md").read_text()
    rows = re.findall(r"^\| (`.*?`) \| (always|\d+) \|", manual, re.MULTILINE)
    documented = {name: days for names, days in rows for name in re.findall(r"\w+", names)}
    assert documented == {
        name: str(table.retention_days or "always") for name, table in tables.TABLES_BY_NAME.items()
    }
