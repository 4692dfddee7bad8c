"""Which items training draws, and how examples of several shapes make a batch."""
