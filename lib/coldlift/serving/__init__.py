"""Request-time decisions from the published tables. It needs no Spark and no JVM."""

from coldlift.policy.delivery.selection import Reason
from coldlift.serving.blend import Blend, UnboostedReason
from coldlift.serving.booster import Booster
from coldlift.serving.decision import Decision

__all__ = ["Blend", "Booster", "Decision", "Reason", "UnboostedReason"]
