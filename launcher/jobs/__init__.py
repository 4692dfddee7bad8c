"""A Job, and the snapshot of the user's code that it runs."""
