"""Data as a function of position."""
