"""Validating the frames that `Engine` is given, and deriving its config from them."""

from collections.abc import Iterable, Mapping
from datetime import UTC, timedelta
from pathlib import Path

import pandas as pd

from coldlift.config import Config
from coldlift.config.inputs import ItemSource, UserSource
from coldlift.config.loading import validate_config
from coldlift.engine.memory.parsing import require_columns
from coldlift.errors import ConfigError, DataError
from coldlift.schemas.fields import JsonObject


def build_config(users: pd.DataFrame, items: pd.DataFrame, settings: Iterable[str]) -> Config:
    """Return the default config with `settings`. Its table names are placeholders, and are never opened."""
    if isinstance(settings, str | Mapping):
        raise ConfigError('settings must be a list of strings, as in settings=["stages.days=2"].')
    overrides = [*settings]
    inputs = {
        "events": {"table": "events"},
        "users": _infer_features("users", users, UserSource.REQUIRED),
        "items": _infer_features("items", items, ItemSource.REQUIRED + ItemSource.OPTIONAL),
    }
    if any(override.strip().startswith("blend") for override in overrides):
        inputs["blend_log"] = {"table": "blend_log"}
    defaults = {"warehouse": {"catalog": "memory"}, "inputs": inputs, "quality": {"min_volume_ratio": 0}}
    config = validate_config(defaults, overrides, Path(), "settings")
    if config.model.foundation != "deepfm":
        raise ConfigError("model.foundation must be deepfm in memory. The others need Spark.")
    return config


def prepare_features(rows: pd.DataFrame) -> pd.DataFrame:
    """Return `rows` with text column labels, and each timestamp but `launched_at` as days since 1970."""
    rows = rows.rename(columns=str)
    columns = rows.select_dtypes(["datetime", "datetimetz"]).columns.difference(["launched_at"])
    elapsed = {name: pd.to_datetime(rows[name], utc=True) - pd.Timestamp(0, tz=UTC) for name in columns}
    return rows.assign(**{name: durations / timedelta(days=1) for name, durations in elapsed.items()})


def _infer_features(name: str, rows: pd.DataFrame, standard_columns: tuple[str, ...]) -> JsonObject:
    """Return the config of `inputs.{name}`, with each column but `standard_columns` as a feature."""
    if "embedding" in rows:
        raise DataError(f"{name} has the column embedding. Give each dimension as a numeric column instead.")
    features = [column for column in rows if column not in standard_columns]
    numeric = [column for column in features if pd.api.types.is_numeric_dtype(rows[column])]
    categorical = [column for column in features if column not in numeric]
    return {"table": name, "numeric": numeric, "categorical": categorical}


def validate_frame(name: str, rows: pd.DataFrame, *columns: str, time_column: str | None = None) -> None:
    """Raise `DataError` unless `rows` has `columns`, and a `time_column` with a time zone."""
    if not isinstance(rows, pd.DataFrame):
        raise DataError(f"{name} must be a pandas DataFrame, not {type(rows).__name__}.")
    require_columns(name, rows, [column for column in (*columns, time_column) if column])
    if time_column and not isinstance(rows[time_column].dtype, pd.DatetimeTZDtype):
        for value in rows[time_column].dropna().head(1):
            if not pd.to_datetime(value, errors="coerce").tzinfo:
                raise DataError(
                    f"{name}: {time_column} must be a time with a time zone, not {value!r}. "
                    f'Convert it, as in pd.to_datetime({name}["{time_column}"], utc=True).'
                )
