"""Evaluating SQL conditions on the item catalog, for eligibility, blend plans and pauses."""

from collections.abc import Mapping

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from coldlift.config.inputs import ItemSource, list_categorical_features
from coldlift.errors import ConfigError
from coldlift.inputs.fields import build_item_column_mappings
from coldlift.inputs.mapping import ColumnMapper, ColumnMapping, TypeInference
from coldlift.inputs.values import parse_string


def match_item_conditions(
    catalog_rows: DataFrame, source: ItemSource, conditions: Mapping[str, str], key_template: str
) -> DataFrame:
    """Return `item_id`, and as `plan` the name of each of the SQL `conditions` that the item meets.

    A condition may use the columns of `catalog_rows`, and those that `source` maps.
    `key_template.format(name)` is its config key in an error message.
    """
    mapper = ColumnMapper("inputs.items", catalog_rows, source)
    mapper = mapper.apply_mappings(build_item_column_mappings(source), source.where)
    mappings = {
        f"plan_{index}": ColumnMapping(key_template.format(name), condition, TypeInference.LENIENT)
        for index, (name, condition) in enumerate(conditions.items())
    }
    labels = ["item_id", "seller_id", *list_categorical_features("item", source)]
    labels += [source.columns[name] for name in labels if name in source.columns]
    id_mapping = ColumnMapping("item_id", "item_id", TypeInference.NONE)
    rows = mapper.copy_with_label_columns(labels).select_columns(mappings | {"item_id": id_mapping})
    types = dict(rows.dtypes)
    for column, (key, _, _) in mappings.items():
        if types[column] != "boolean":
            raise ConfigError(f"{key} is of type {types[column]}. It must be a condition, as in kind = 'ad'.")
    names = (F.when(F.col(column), name) for column, name in zip(mappings, conditions, strict=True))
    return rows.select(
        F.explode(F.array_compact(F.array(*names))).alias("plan"),
        parse_string(F.col("item_id"), types["item_id"]).alias("item_id"),
    ).distinct()
