"""Timing training steps for a scaling study. Nothing is saved or scored."""
