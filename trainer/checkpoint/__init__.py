"""What a run saves and restores."""
