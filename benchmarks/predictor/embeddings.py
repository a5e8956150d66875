"""Pretrained `embedding` columns for the public logs, which have none: matrix factors, and text vectors."""

from datetime import date
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from benchmarks.predictor.evaluation_tables import read_partition
from coldlift.config import Config
from coldlift.config.inputs import CORRUPT_RECORD_COLUMN
from coldlift.inputs.sources import read_source
from coldlift.store import session

type Embeddings = dict[str, pd.Series]  # by entity type, "user" or "item": a vector for each id

TEXT_MODEL = "Xenova/all-MiniLM-L6-v2"

_TEXT_BATCH_SIZE = 64
_FACTOR_COUNT, _L2_PENALTY, _ALS_ITERATIONS = 16, 8.0, 8


def factorize_clicks(config: Config, start_date: date) -> Embeddings:
    """Fit alternating least squares to the events that the last evaluation's foundation was trained on.

    Hidden items therefore get no vector. A user's ends in a bias and a 1, and an item's in a 1 and a bias.
    """
    events = read_partition(config, "evaluation_events", start_date).to_pandas()
    hidden_ids = read_partition(config, "evaluation_examples", start_date)["item_id"].unique().to_pylist()
    events = events[(events["day"] < start_date) & ~events["item_id"].isin(hidden_ids)]
    user_indices, user_ids = pd.factorize(events["user_id"], sort=True)
    item_indices, item_ids = pd.factorize(events["item_id"], sort=True)
    centered_clicks = events["click"].to_numpy() - events["click"].mean()

    def solve_factors(entity_indices: np.ndarray, fixed_factors: np.ndarray) -> np.ndarray:
        """Both arguments have a row for each event. A row of factors ends in its bias."""
        design = np.c_[fixed_factors[:, :-1], np.ones(len(fixed_factors))]
        gram = np.tile(_L2_PENALTY * np.eye(_FACTOR_COUNT + 1), (entity_indices.max() + 1, 1, 1))
        moments = np.zeros(gram.shape[:2])
        np.add.at(gram, entity_indices, design[:, :, None] * design[:, None])
        np.add.at(moments, entity_indices, design * (centered_clicks - fixed_factors[:, -1])[:, None])
        return np.linalg.solve(gram, moments[..., None])[..., 0]

    item_factors = np.random.default_rng(0).normal(0, 0.3, (len(item_ids), _FACTOR_COUNT + 1))
    for _ in range(_ALS_ITERATIONS):
        user_factors = solve_factors(user_indices, item_factors[item_indices])
        item_factors = solve_factors(item_indices, user_factors[user_indices])
    return {
        "user": pd.Series(np.insert(user_factors, _FACTOR_COUNT + 1, 1, axis=1).tolist(), user_ids),
        "item": pd.Series(np.insert(item_factors, _FACTOR_COUNT, 1, axis=1).tolist(), item_ids),
    }


def encode_titles(config: Config) -> Embeddings:
    """Encode each movie's title and genres with `TEXT_MODEL`."""
    movies = _read_catalog(config, "item")
    texts = (movies["title"] + ". " + movies["genres"].fillna("").str.replace("|", ", ")).tolist()
    tokenizer = Tokenizer.from_file(hf_hub_download(TEXT_MODEL, "tokenizer.json"))
    tokenizer.enable_padding()
    encoder, vectors = onnxruntime.InferenceSession(hf_hub_download(TEXT_MODEL, "onnx/model.onnx")), []
    for start in range(0, len(texts), _TEXT_BATCH_SIZE):
        encodings = tokenizer.encode_batch(texts[start : start + _TEXT_BATCH_SIZE])
        token_ids = np.array([encoding.ids for encoding in encodings])
        mask = np.array([encoding.attention_mask for encoding in encodings])
        inputs = {"input_ids": token_ids, "attention_mask": mask, "token_type_ids": np.zeros_like(token_ids)}
        pooled = (encoder.run(None, inputs)[0] * mask[..., None]).sum(1)
        vectors += (pooled / np.linalg.norm(pooled, axis=1, keepdims=True)).tolist()
    return {"item": pd.Series(vectors, movies["item_id"])}


def write_catalogs(config: Config, embeddings: Embeddings, output_directory: Path) -> list[str]:
    """Write each catalog with its `embeddings`, and return the config overrides that read these copies."""
    output_directory.mkdir(parents=True, exist_ok=True)
    overrides = []
    for entity_type, vectors in embeddings.items():
        input_name, id_column = f"{entity_type}s", f"{entity_type}_id"
        source, path = (
            getattr(config.inputs, input_name),
            output_directory.resolve() / f"{input_name}.parquet",
        )
        rows = _read_catalog(config, entity_type) if source else pd.DataFrame({id_column: vectors.index})
        ids = rows[source.columns.get(id_column, id_column) if source else id_column]
        rows.assign(embedding=ids.map(vectors)).to_parquet(path)
        settings = {"path": path, "format": "parquet", "names": "null", "options": {}}
        overrides += [f"inputs.{input_name}.{key}={value}" for key, value in settings.items()]
    return overrides


def _read_catalog(config: Config, entity_type: str) -> pd.DataFrame:
    rows, _ = read_source(session.get(), getattr(config.inputs, f"{entity_type}s"))
    return rows.drop(CORRUPT_RECORD_COLUMN).toPandas()
