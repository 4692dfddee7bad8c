# Nothing here was run at a computing centre: it is tested on a two-node Slurm 22.05.
description: >-
  Any Slurm cluster. The job uses the Python environment and the modules from which it was
  submitted; sinfo tells how many GPUs a node has, and srun which PMI it offers.
