"""Building and proving the real Horovod for the active TensorFlow and MPI."""
