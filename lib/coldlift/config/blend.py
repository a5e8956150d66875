"""The `blend` section: the anchor outcome, and the boosting plans."""

from typing import Annotated, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, field_validator, model_validator

from coldlift.config.base import ConfigSection, IsoDate, SqlCondition

COLD_START_PLAN = "cold_start"
MAX_PLANS = 32


class PlanOverride(ConfigSection):
    """The keys of a plan that `what_if` may change."""

    where: SqlCondition | None = None
    weight: NonNegativeFloat | None = None
    bias: float | None = None
    target_share: Annotated[float, Field(gt=0, lt=1)] | None = None

    @model_validator(mode="after")
    def _validate_bias_source(self) -> Self:
        if self.target_share and self.bias is not None:
            raise ValueError("with a target_share the bias is solved for, so leave one of them out")
        return self


class PlanConfig(PlanOverride):
    """An entry of `blend.plans`."""

    name: str
    at_least: bool = False
    start: IsoDate | None = None
    end: IsoDate | None = None

    @field_validator("name")
    @classmethod
    def _validate_name(cls, name: str) -> str:
        if not (len(name) <= 60 and name == name.strip() and name.translate(dict.fromkeys(b" _-")).isalnum()):
            raise ValueError("must be up to 60 letters, digits, spaces, hyphens and underscores")
        return name

    @model_validator(mode="after")
    def _validate_plan_fields(self) -> Self:
        if self.name == COLD_START_PLAN:
            if self.where or self.target_share or self.start or self.end:
                raise ValueError(f"{self.name} takes only weight and bias; `stages` sets its items and share")
        elif not self.where:
            raise ValueError(f"{self.name} needs a where, as in \"category = 'ad'\"")
        elif (self.weight, self.bias, self.target_share) == (None, None, None):
            raise ValueError(f"{self.name} needs a target_share, or a weight or a bias")
        if self.at_least and not self.target_share:
            raise ValueError(f"{self.name} has at_least, which needs a target_share")
        if self.start and self.end and self.end < self.start:
            raise ValueError(f"{self.name} ends on {self.end}, before it starts on {self.start}")
        return self


class BlendConfig(ConfigSection):
    anchor: str = "click"
    plans: tuple[PlanConfig, ...] = ()
    max_drift: PositiveFloat = 0.25
    max_inflation: PositiveFloat = 0.5

    @property
    def all_plans(self) -> list[PlanConfig]:
        """`plans` and the built-in `cold_start` plan, sorted by name."""
        plans_by_name = {plan.name: plan for plan in (PlanConfig(name=COLD_START_PLAN), *self.plans)}
        return [plans_by_name[name] for name in sorted(plans_by_name)]

    @property
    def conditions(self) -> dict[str, str]:
        """The `where` of each plan that has one, by plan name."""
        return {plan.name: plan.where for plan in self.plans if plan.where}

    @model_validator(mode="after")
    def _validate_plans(self) -> Self:
        names = [plan.name.lower() for plan in self.plans]
        if len(names) > MAX_PLANS:
            raise ValueError(f"there are {len(names)} plans, and at most {MAX_PLANS} are allowed")
        if duplicates := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two plans are named {duplicates[0]}")
        return self
