"""Walk-forward evaluation of one shard: each day is predicted first, and then trained on."""

import pyarrow as pa
import pyarrow.compute as pc

from coldlift.model.kernel import SCORE_COLUMNS, Scorer
from coldlift.model.training.fitting import fit_head
from coldlift.model.weights import WEIGHTS_SCHEMA, Model, upsert_weight_rows

PREDICTION_EVENT_COLUMNS = ("user_id", "item_id", "event_time", "click")


def run_walk_forward(
    examples: pa.Table, initial_model: Model, l2_penalty: float, seed: int
) -> tuple[pa.Table, pa.Table]:
    """Return the predictions for `examples`, and the weight rows that training on them changed."""
    examples, model, predictions = initial_model.add_ranker_scores(examples), initial_model, []
    changed_weights = WEIGHTS_SCHEMA.empty_table()
    for day in sorted(pc.unique(examples["day"]).to_pylist()):
        rows = _update_cold_embeddings(examples.filter(pc.field("day") == day), changed_weights)
        scores = Scorer(model).score_pairs(rows)
        columns = {name: rows[name] for name in PREDICTION_EVENT_COLUMNS}
        predictions.append(pa.table(columns | {name: scores[name] for name in SCORE_COLUMNS}))
        weight_rows = fit_head(rows, model, l2_penalty, seed)
        model = model.merge_weight_rows(weight_rows)
        changed_weights = upsert_weight_rows(weight_rows, changed_weights)
    return pa.concat_tables(predictions), changed_weights


def _update_cold_embeddings(rows: pa.Table, weight_rows: pa.Table) -> pa.Table:
    cold_rows = weight_rows.filter(pc.field("part") == "cold")
    updates = cold_rows.take(pc.index_in(rows["item_id"], cold_rows["key"]))
    for name, column in {"cold_embedding": "values", "cold_precision": "moments"}.items():
        latest = pc.coalesce(updates[column], rows[name].cast(updates[column].type))
        rows = rows.drop_columns(name).append_column(name, latest)
    return rows
