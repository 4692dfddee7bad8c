"""Metrics, and scoring a split on all ranks."""
