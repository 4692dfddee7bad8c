"""The paths that batch scripts call. Queued jobs name them, so they never move."""
