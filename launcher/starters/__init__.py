"""The mpirun or srun line that starts ranks: here, over ssh, or in an allocation."""
