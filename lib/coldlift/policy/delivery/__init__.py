"""Audiences, prices, and the delivery rule."""
