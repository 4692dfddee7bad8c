#!/bin/bash
#SBATCH --job-name=ringleader
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --gres=gpu:2
#SBATCH --cpus-per-task=2
#SBATCH --time=01:00:00
#SBATCH --signal=USR1@120
#
# A batch script to edit by hand:   sbatch example.sbatch CONFIG [key=value ...] [--run-dir DIR]
#
# Ask for one task per GPU. Two minutes before the time limit, the ranks get SIGUSR1, save and end;
# the same sbatch command then goes on from that step. `ringleader submit --dry-run` prints a longer
# script, which also continues by itself and freezes your code.

# module load openmpi
# source .venv/bin/activate

# `srun --mpi=list` shows the PMI types that your Slurm offers.
srun --mpi=pmix --kill-on-bad-exit=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    python3 -m ringleader.trainer "$@"
