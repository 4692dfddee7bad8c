"""One step of `fit` or `evaluate`: its graph, its exchange and its update."""
