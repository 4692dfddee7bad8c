"""From a task's loss to this rank's share of the global batch's gradient."""
