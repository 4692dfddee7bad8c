"""Private entry points through which the launcher asks what only TensorFlow can answer."""
