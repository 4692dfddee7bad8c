"""`ringleader clean`: removing what a run no longer needs."""
