"""Many jobs that answer one question."""
