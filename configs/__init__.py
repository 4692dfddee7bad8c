"""The settings of a run: their schema, their loader and the shipped configs."""
