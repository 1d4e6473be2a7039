"""Intervals, bounds and baselines. Nothing here knows a model."""
