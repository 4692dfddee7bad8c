"""What rank 0 writes down: the run record, the tables, TensorBoard's files and the console."""
