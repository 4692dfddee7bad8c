"""Reading weights that some other run or program saved. Only numbers are read, never code."""
