"""A rank as a process: how it starts MPI and TensorFlow, takes its device, and fails."""
