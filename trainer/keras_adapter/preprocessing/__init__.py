"""Layers that learn from data outside training, by `adapt`, or are given a vocabulary."""
