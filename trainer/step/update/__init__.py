"""From the summed gradients to new weights: which of them move, and how."""
