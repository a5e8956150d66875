"""Reading, mapping and validating the user's inputs with Spark."""
