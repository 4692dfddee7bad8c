"""Finding where a script's ranks would not compute what one process does."""
