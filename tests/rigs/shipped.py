"""The shipped configs, as trainings of a Series."""

from ringleader.configs.loader import SHIPPED, load

SMALL = sorted(path.stem for path in SHIPPED.glob("*-small.yaml"))


def add_briefly(series, name, config, steps, **settings):
    """A few steps of a shipped config, scored once at the end on a few examples."""
    brief = {
        "train": {"length": steps},
        "log": {"every": 1, "pictures": 1000},
        "validate": {"every": 1000, "examples": 4, "batch_size": 4},
        "test": {"splits": []},
    }
    for section, values in settings.items():
        brief[section] = brief[section] | values if section in brief else values
    series.add(name, load(config).config.task, extends=config, **brief)
