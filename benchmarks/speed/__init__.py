"""The run time and memory of the Spark jobs and of serving."""
