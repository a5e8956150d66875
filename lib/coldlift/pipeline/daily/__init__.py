"""`run`, and the parts of a day that need Spark or MLflow."""
