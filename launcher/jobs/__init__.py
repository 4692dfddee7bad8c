"""A Job, and the local and Slurm back ends that run one."""
