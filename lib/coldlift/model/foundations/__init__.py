"""The foundation models (Eq. 9). Each is a module that implements the protocol `Foundation`."""

from typing import Protocol

import jax
import numpy as np

from coldlift.model.foundations import deepfm, din, ranker, two_tower
from coldlift.model.spec import Arrays, ModelSpec


class Foundation(Protocol):
    """Scores a user-item pair, with as much as possible precomputed in a user tower and an item tower."""

    # The user supplies a pretrained foundation. Only its calibration and separate fields are fitted.
    IS_PRETRAINED: bool
    # The input that an unseen item lacks, and that the generator predicts.
    ITEM_EMBEDDING_COLUMN: str | None

    def initialize_weights(self, spec: ModelSpec, rng: np.random.Generator) -> Arrays:
        """Return the untrained dense weights."""

    def compute_tower(self, weights: Arrays, entity_type: str, rows: Arrays, embeddings: Arrays) -> Arrays:
        """Return the activations that depend only on `entity_type`. `embeddings` is from `embed_fields`."""

    def compute_logit_offset(
        self, weights: Arrays, user_tower: Arrays, item_tower: Arrays, pairs: Arrays
    ) -> jax.Array:
        """Return the logit minus that of the base CTR. The towers and `pairs` broadcast together."""


FOUNDATIONS_BY_NAME: dict[str, Foundation] = {
    "deepfm": deepfm,
    "din": din,
    "two_tower": two_tower,
    "mlflow": ranker,
}
