"""One training step: gradients, exchange, update."""
