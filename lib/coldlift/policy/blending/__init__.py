"""Uniboost: alignment, plans and attribution."""
