"""The Slurm back end: from a Job and a site to a batch script, and that script's hook."""
