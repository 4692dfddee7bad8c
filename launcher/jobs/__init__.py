"""A Job, and what is done with one on either back end."""
