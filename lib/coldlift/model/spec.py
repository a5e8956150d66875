"""`ModelSpec`: the features, sizes and foundation of a model."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from coldlift.schemas.fields import JsonObject

# A JAX pytree of NumPy or JAX arrays: parameters, activations or the input columns of a spec.
type Arrays = dict[str, Any]

ENTITY_TYPES = ("user", "item")
# Values of categorical features are hashed to tokens in 1..VOCABULARY_SIZE-1. Token 0 is a missing value.
VOCABULARY_SIZE = 2**15
# The limits on the click history that DIN receives for a user.
MAX_CLICK_HISTORY_LENGTH, CLICK_HISTORY_DAYS = 20, 30


@dataclass(frozen=True)
class ModelSpec:
    """The features and sizes that fix the shape of every weight."""

    user_categorical: tuple[str, ...]
    user_numeric: tuple[str, ...]
    item_categorical: tuple[str, ...]
    item_numeric: tuple[str, ...]
    embedding_size: int
    hidden: tuple[int, ...]
    user_vector: int = 0  # the length of the catalog's `embedding` column; 0 if it is unused
    item_vector: int = 0
    foundation: str = "deepfm"
    generator: bool = False
    ranker: str | None = None  # the MLflow URI, as the config gives it
    ranker_output: str | None = None
    # What that URI resolved to when the model was fitted, so that moving an alias later has no effect.
    ranker_source: str | None = field(default=None, compare=False)
    ranker_id: str | None = field(default=None, compare=False)

    @property
    def embedding_width(self) -> int:
        """The length of a stored embedding: a bias, then the vector."""
        return 1 + self.embedding_size

    @property
    def uses_click_history(self) -> bool:
        return self.foundation == "din"

    def is_compatible_with(self, input_spec: "ModelSpec") -> bool:
        """Whether a model of this spec can score rows that have the features of `input_spec`."""
        return all(
            self.get_categorical_features(entity) == input_spec.get_categorical_features(entity)
            and self.get_numeric_features(entity) == input_spec.get_numeric_features(entity)
            and self.get_vector_size(entity) in (0, input_spec.get_vector_size(entity))
            for entity in ENTITY_TYPES
        )

    def get_vector_size(self, entity_type: str) -> int:
        return getattr(self, f"{entity_type}_vector")

    def get_categorical_features(self, entity_type: str) -> tuple[str, ...]:
        return getattr(self, f"{entity_type}_categorical")

    def get_numeric_features(self, entity_type: str) -> tuple[str, ...]:
        return getattr(self, f"{entity_type}_numeric")

    def count_fields(self, entity_type: str) -> int:
        """Return the number of field embeddings: one for the id, and one for each feature."""
        return (
            1 + len(self.get_categorical_features(entity_type)) + len(self.get_numeric_features(entity_type))
        )

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Self:
        fields: JsonObject = json.loads(text)
        fields |= {name: tuple(value) for name, value in fields.items() if isinstance(value, list)}
        return cls(**fields)


Spec = ModelSpec  # imported by the `registered_model.py` of each MLflow model that 0.4.0 registered
