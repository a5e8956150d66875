"""Holdout lift and ecosystem metrics."""
