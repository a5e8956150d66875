"""MLflow: runs, the model registry, and the user's ranker."""
