"""Validation of the inputs that needs no Spark."""
