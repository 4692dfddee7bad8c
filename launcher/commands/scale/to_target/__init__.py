"""The time to a target score: trainings at several batch sizes, joined with the step times."""
