"""What launcher and trainer share: hosts, placement, the run folder, the guard, the verdict."""
