"""Matching the rows of forgotten users. The table `forgotten` stores only a digest of each user id."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from coldlift.policy.ids import MAX_ID_LENGTH
from coldlift.store.tables import REJECTED, Table

# The characters that may delimit an id in a line of CSV or JSON. An id may also contain any of them.
_ID_DELIMITER_PATTERN = r"""["',;|\s:{}\[\]\\]"""


def hash_user_ids(users: DataFrame) -> DataFrame:
    return users.select(F.xxhash64("user_id").alias("digest")).distinct()


def build_deletion_key_sql(table: Table) -> str:
    """Return the SQL expression on a row of `table` that is compared with `select_deletion_keys`."""
    return "xxhash64(coalesce(user_id, row))" if table is REJECTED else f"xxhash64({table.user_id_sql})"


def select_deletion_keys(rows: DataFrame, table: Table, forgotten_digests: DataFrame) -> DataFrame:
    """Return, as `digest`, the values of `build_deletion_key_sql` whose `rows` must be deleted.

    A row of `rejected` that has no `user_id` is deleted if its text contains a forgotten id.
    """
    forgotten_digests = forgotten_digests.select("digest")
    if table is not REJECTED:
        return forgotten_digests
    candidates = _explode_possible_ids(rows.where(F.col("user_id").isNull() & (F.col("input") != "items")))
    matches = candidates.join(forgotten_digests, F.xxhash64("value") == F.col("digest"), "left_semi")
    return forgotten_digests.union(matches.select(F.xxhash64("row")))


def _explode_possible_ids(rows: DataFrame) -> DataFrame:
    """Return each `row` with every `value` in it that starts and ends at a separator, and could be an id."""
    unescaped = F.regexp_replace("row", r'"(")|\\(.)', "$1$2")  # CSV's doubled quote, and JSON's backslash
    starts = F.lit(f"(?s)(?:^|(?<={_ID_DELIMITER_PATTERN}))(?=(.{{1,{MAX_ID_LENGTH}}}))")
    suffixes = F.concat(*(F.regexp_extract_all(text, starts) for text in (F.col("row"), unescaped)))
    suffix_rows = rows.select("row", F.explode(F.array_distinct(suffixes)).alias("suffix"))
    tokens = suffix_rows.select("row", F.split("suffix", f"(?={_ID_DELIMITER_PATTERN})").alias("tokens"))
    prefixes = F.transform("tokens", lambda _, index: F.array_join(F.slice("tokens", 1, index + 1), ""))
    return tokens.select("row", F.explode(prefixes).alias("value"))


def drop_forgotten_rows(rows: DataFrame, table: Table, forgotten_digests: DataFrame) -> DataFrame:
    deletion_keys = select_deletion_keys(rows, table, forgotten_digests)
    return rows.join(deletion_keys, F.expr(build_deletion_key_sql(table)) == F.col("digest"), "left_anti")
