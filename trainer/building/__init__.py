"""From a config to a task that is ready to train: its models, data, state and step."""
