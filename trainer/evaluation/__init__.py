"""Scoring a split on all ranks, and the metrics that need all of it at once."""
