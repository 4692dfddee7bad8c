"""Where stored items come from: each source has a length and reads items by index."""
