"""Using a run's checkpoints apart from its training: scores, predictions and exports."""
