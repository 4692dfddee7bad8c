"""What rank 0 writes down."""
