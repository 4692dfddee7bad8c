"""The run folder: its paths and records, and what follows from them."""
