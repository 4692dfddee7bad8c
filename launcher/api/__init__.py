"""The launcher as a library. It prints nothing, and handles no signal; see messages.py."""
