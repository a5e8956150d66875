"""Coldlift gives each new item a paced trial in front of the users most likely to want it."""

import os
import warnings

# MLflow reads these when it is imported. Its own 7 retries would stall for minutes on a dead server.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")

# PySpark checks the pandas version even in mapInArrow and applyInArrow, which do not use pandas.
warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas", FutureWarning)
