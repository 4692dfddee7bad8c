"""Data only: the batch template, an example script and the site profiles."""
