"""`pace`, on Spark."""
