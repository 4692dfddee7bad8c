"""`ringleader sync`: a copy of a run in MLflow or Weights & Biases."""
