"""The built-in tasks. They use only the public task API, so each is also an example."""
