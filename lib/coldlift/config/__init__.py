"""The YAML config file: its schema, defaults and loader."""

from coldlift.config.loading import load
from coldlift.config.settings import Config

__all__ = ["Config", "load"]
