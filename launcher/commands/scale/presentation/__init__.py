"""A study's scaling.json as sentences, tables and plots, for the terminal and for the report."""
