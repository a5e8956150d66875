"""Studies of the policy in simulated marketplaces. They run `Engine`, and need no Spark."""
