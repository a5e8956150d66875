"""DataFrame in, DataFrame out. Nothing here reads a table, writes one or tracks a run."""
