"""Writes to Delta tables: schema evolution, fencing and data skipping."""

from datetime import UTC, date, datetime
from typing import TypedDict

from pyspark.sql import functions as F

from coldlift.config.settings import CatalogConfig
from coldlift.schemas.fields import Int32
from coldlift.store.tables import PRICES, Table
from coldlift.store.warehouse import Warehouse, create_dataframe


class NoteRow(TypedDict):
    part: str
    words: list[str] | None


class VersionedNoteRow(NoteRow):
    version: Int32 | None


NOTES = Table("notes", NoteRow, 1)
VERSIONED_NOTES = Table("notes", VersionedNoteRow, 1, added_columns=("version",))


def test_a_catalog_table_supports_repeated_writes_a_new_column_and_fencing(spark):
    spark.sql("CREATE SCHEMA IF NOT EXISTS notebook")
    warehouse = Warehouse(spark, CatalogConfig(catalog="notebook"))

    def write_note(table, day, part, fencing_token, where="true"):
        rows = create_dataframe(spark, table, [{"part": part, "version": fencing_token}])
        warehouse.replace_partition(table, date(2026, 1, day), rows, where=where, fencing_token=fencing_token)

    write_note(NOTES, 1, "a", 1)
    write_note(NOTES, 2, "a", 2)
    write_note(VERSIONED_NOTES, 2, "b", 4, where="part IN ('b', 'c')")
    write_note(VERSIONED_NOTES, 2, "superseded", 3)
    write_note(VERSIONED_NOTES, 1, "again", 5)
    actual = [
        (row.date.day, row.part, row.version) for row in warehouse.read_table(VERSIONED_NOTES).collect()
    ]
    assert sorted(actual) == [(1, "again", 5), (2, "a", None), (2, "b", 4)]


def test_recent_slots_are_read_without_opening_the_files_of_older_ones(spark, tmp_path):
    warehouse = Warehouse(spark, str(tmp_path))
    slots = [datetime(2026, 1, day, tzinfo=UTC) for day in (2, 3)]
    for slot in slots:
        rows = create_dataframe(spark, PRICES, [{"slot": slot, "valid_until": slot}])
        warehouse.replace_matching_rows(PRICES, date(2026, 1, 1), rows, f"slot = TIMESTAMP '{slot}'")
    recent_prices = warehouse.read_table(PRICES).where(F.col("valid_until") >= slots[1])
    assert (len(warehouse.read_table(PRICES).inputFiles()), len(recent_prices.inputFiles())) == (2, 1)
