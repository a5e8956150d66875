"""`Engine`, which runs the whole product in memory, and simulated marketplaces with known ground truth."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from coldlift.engine.memory.engine import Engine

__all__ = ["Engine"]


def __getattr__(name: str) -> object:
    """Import `Engine` on first use, so that the command line lists marketplaces without JAX and Polars."""
    if name != "Engine":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from coldlift.engine.memory.engine import Engine

    return Engine
