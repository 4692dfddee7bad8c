#!/bin/bash
#SBATCH --job-name=ringleader
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --gres=gpu:2
#SBATCH --cpus-per-task=2
#SBATCH --time=01:00:00
#SBATCH --signal=B:TERM@120
#
# A batch script to edit by hand:   sbatch example.sbatch CONFIG [key=value ...] [--run-dir DIR]
#
# Ask for one task per GPU. Two minutes before the time limit, the launcher gets SIGTERM, which Slurm
# logs as CANCELLED, and the ranks save and end; the same sbatch command then goes on from that step.
# `ringleader submit --dry-run` prints a longer script, which also requeues itself and takes a
# snapshot of your code.

# module load openmpi
# source .venv/bin/activate

# It starts a rank for each task, through srun with the PMI that suits your MPI, or through mpirun.
exec ringleader run "$@"
