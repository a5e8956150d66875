"""All that Coldlift reads, writes or starts: Spark, the inputs, its Delta tables and MLflow."""
