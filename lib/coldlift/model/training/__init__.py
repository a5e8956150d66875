"""Fitting the predictor on one shard, and merging shards."""
