"""Drafting a config for `init`, from the names and sampled values of the user's columns."""
