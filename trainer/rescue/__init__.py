"""Saving the last completed step from a rank that survives a failure. No TensorFlow is needed."""
