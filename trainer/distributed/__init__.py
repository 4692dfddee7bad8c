"""Communication between ranks. Horovod carries tensors; mpi4py carries control."""
