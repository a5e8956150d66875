"""The top-level `Config`, and its sections other than `inputs` and `blend`, with defaults and limits."""

import hashlib
import json
import re
from itertools import accumulate, pairwise
from typing import Annotated, Any, Literal, Self, get_args
from zoneinfo import available_timezones

from pydantic import Discriminator, Field, NonNegativeFloat, Tag, field_validator, model_validator

from coldlift.config.base import (
    CatalogName,
    ConfigSection,
    DayCount,
    Location,
    PositiveCount,
    Share,
    SqlCondition,
    TrackingUri,
)
from coldlift.config.blend import BlendConfig
from coldlift.config.inputs import InputsConfig
from coldlift.config.overlap import is_overlapping
from coldlift.config.secrets import extract_secrets, redact_message, redact_settings, redact_uri
from coldlift.schemas.fields import JsonObject


class CatalogConfig(ConfigSection):
    catalog: CatalogName


class TrackingConfig(ConfigSection):
    uri: TrackingUri | None = None
    experiment: str = Field(default="coldlift", min_length=1)
    model_name: str = Field(default="coldlift", min_length=1)
    timeout_seconds: float = Field(default=60, gt=0, le=3600)


class QualityConfig(ConfigSection):
    max_rejected_share: Share = 0.01
    min_volume_ratio: Share = 0.3


type _BuiltInFoundation = Literal["deepfm", "din", "two_tower"]
type _LayerWidth = Annotated[int, Field(ge=1, le=1024)]


class RankerConfig(ConfigSection):
    """The user's own MLflow model, as `model.foundation`."""

    mlflow: Location
    output: str | None = None

    @model_validator(mode="after")
    def _require_no_credentials(self) -> Self:
        # A login with a password, any HTTP login, or a query. `urlsplit` misses a password that has a slash.
        if re.match(r"(?s)https?://[^/]*@|[^/]*://[^/]*:.*@|[^/]*:/.*\?.", self.mlflow):
            raise ValueError("the URI is stored with the model, so give its credentials in the environment")
        return self


class ModelConfig(ConfigSection):
    foundation: Annotated[
        Annotated[_BuiltInFoundation, Tag("<name>")] | Annotated[RankerConfig, Tag("<ranker>")],
        Discriminator(lambda value: "<ranker>" if isinstance(value, dict | RankerConfig) else "<name>"),
    ] = "deepfm"
    generator: bool = True
    source_weights: dict[str, NonNegativeFloat] = {}
    embedding_size: int = Field(default=16, ge=1, le=256)
    hidden: tuple[_LayerWidth, ...] = Field(default=(64, 32), min_length=1, max_length=8)
    l2: NonNegativeFloat = 1e-4
    shards: Annotated[int, Field(gt=0, le=100_000)] | None = None
    max_rows: int = Field(default=100_000_000, ge=1000, le=10**12)
    refit: bool = False
    refit_days: DayCount | None = 30
    gate: bool = True

    def is_refit_due(self, foundation_age_days: int) -> bool:
        return self.refit or (self.refit_days is not None and foundation_age_days >= self.refit_days)

    @field_validator("foundation", mode="before")
    @classmethod
    def _validate_foundation_name(cls, value: Any) -> Any:
        names = get_args(_BuiltInFoundation.__value__)
        if isinstance(value, str) and value not in names:
            raise ValueError(f"must be {', '.join(names)}, or your own ranker as {{mlflow: URI}}")
        return value


class PotentialsConfig(ConfigSection):
    percentile: float = Field(default=40, ge=0, le=100)
    sample_users: int = Field(default=10_000, ge=1, le=100_000)


class StageConfig(ConfigSection):
    max_age_days: DayCount = 30
    cutoffs: tuple[Annotated[float, Field(gt=0, le=100)], ...] = (70, 90)
    budgets: tuple[PositiveCount, ...] = Field(default=(100, 500, 2500), min_length=1, max_length=20)
    gammas: tuple[Annotated[float, Field(gt=1)], ...] = (1.05, 1.2, 1.35)
    days: int = Field(default=3, gt=0, le=365)
    min_exposures: PositiveCount = 30
    rule: Literal["posterior", "observed"] = "posterior"
    capacity_share: Annotated[float, Field(gt=0, le=1)] | None = 0.05
    max_per_seller: PositiveCount | None = 100
    eligible: SqlCondition | None = None
    shadow: bool = False

    @property
    def entry_budgets(self) -> tuple[int, ...]:
        """The budget of an item that is admitted at each stage: the cumulative sum of `budgets`."""
        return tuple(accumulate(self.budgets))

    @field_validator("cutoffs", "budgets", "gammas")
    @classmethod
    def _require_increasing(cls, values: tuple[float, ...]) -> tuple[float, ...]:
        if any(later <= earlier for earlier, later in pairwise(values)):
            raise ValueError("must rise from each stage to the next")
        return values

    @model_validator(mode="after")
    def _require_matching_lengths(self) -> Self:
        if not len(self.budgets) == len(self.gammas) == len(self.cutoffs) + 1:
            stage_count = len(self.budgets)
            raise ValueError(
                f"{stage_count} budgets need {stage_count} gammas and {stage_count - 1} cutoffs, "
                f"not {len(self.gammas)} and {len(self.cutoffs)}"
            )
        return self


class BiddingConfig(ConfigSection):
    gamma: NonNegativeFloat = 1.2
    top_k: int = Field(default=2, gt=0, le=10_000)
    max_views_per_user: PositiveCount | None = 3
    slot_minutes: int = Field(default=15, ge=1, le=1440)
    log_delay_minutes: int = Field(default=30, ge=0, le=180)


class ExperimentConfig(ConfigSection):
    name: str = Field(default="coldlift", pattern=r"^[A-Za-z0-9_.-]{1,60}$")
    item_holdout: float = Field(default=0.0, ge=0, lt=1)
    user_holdout: float = Field(default=0.0, ge=0, lt=1)


class EcosystemConfig(ConfigSection):
    hot_views: PositiveCount | None = None


class Config(ConfigSection):
    """The validated, immutable settings of a config file, as `coldlift.config.load` returns them."""

    warehouse: Annotated[
        Annotated[Location, Tag("<path>")] | Annotated[CatalogConfig, Tag("<catalog>")],
        Discriminator(lambda value: "<catalog>" if isinstance(value, dict | CatalogConfig) else "<path>"),
    ]
    inputs: InputsConfig
    title: str | None = None
    timezone: str = "UTC"
    seed: int = Field(default=0, ge=0, lt=2**31)
    late_days: int = Field(default=2, ge=0, le=30)
    tracking: TrackingConfig = TrackingConfig()
    quality: QualityConfig = QualityConfig()
    model: ModelConfig = ModelConfig()
    potentials: PotentialsConfig = PotentialsConfig()
    stages: StageConfig = StageConfig()
    bidding: BiddingConfig = BiddingConfig()
    experiment: ExperimentConfig = ExperimentConfig()
    ecosystem: EcosystemConfig = EcosystemConfig()
    blend: BlendConfig = BlendConfig()

    @field_validator("timezone")
    @classmethod
    def _validate_timezone(cls, name: str) -> str:
        if name not in available_timezones():
            raise ValueError("must be a zone name such as UTC or Asia/Shanghai")
        return name

    @model_validator(mode="after")
    def _require_separate_warehouse(self) -> Self:
        paths = {name: source.path for name, source in self.inputs if source and source.path}
        for name, path in paths.items():
            if isinstance(self.warehouse, str) and is_overlapping(self.warehouse, path):
                raise ValueError(
                    f"warehouse ({redact_uri(self.warehouse)}) overlaps inputs.{name}.path "
                    f"({redact_uri(path)}). Coldlift deletes files in the warehouse, "
                    "so give it a directory of its own"
                )
        return self

    @model_validator(mode="after")
    def _validate_anchor(self) -> Self:
        anchors = self.inputs.events.anchors
        if self.blend.anchor not in anchors:
            raise ValueError(
                f"blend.anchor: {self.blend.anchor!r} is not one of {', '.join(anchors)}; "
                "define it under inputs.events.outcomes"
            )
        return self

    @model_validator(mode="after")
    def _require_blend_log_for_targets(self) -> Self:
        targeted_plans = [plan.name for plan in self.blend.plans if plan.target_share]
        if targeted_plans and not self.inputs.blend_log:
            raise ValueError(
                f"blend.plans: {targeted_plans[0]} has a target_share, which is solved on logged requests; "
                "give inputs.blend_log, or a weight or a bias until you have one"
            )
        return self

    @property
    def uses_catalog(self) -> bool:
        has_input_table = any(source and source.table for _, source in self.inputs)
        return has_input_table or isinstance(self.warehouse, CatalogConfig)

    def to_redacted_dict(self) -> JsonObject:
        """Return the settings as JSON values, with the credentials in URIs and reader options removed."""
        return redact_settings(self.model_dump(mode="json"))

    @property
    def secrets(self) -> set[str]:
        return extract_secrets(self.model_dump(mode="json"))

    def redact_secrets(self, message: str) -> str:
        """Return `message` with `secrets` masked, and with each URI redacted."""
        return redact_message(message, self.secrets)

    @property
    def hash(self) -> str:
        """A digest of the redacted settings, which does not depend on the formatting of the file."""
        return hashlib.sha256(json.dumps(self.to_redacted_dict(), sort_keys=True).encode()).hexdigest()[:16]
