"""Each command, with its options. cli/app.py lists them."""
