"""`ringleader pack`: images and recordings as indexed shards."""
