"""Scaling studies: from sizes to jobs, from their measurements to results and a projection."""
