"""Keras's `fit` on all ranks, and the callback that gives it a run folder."""
