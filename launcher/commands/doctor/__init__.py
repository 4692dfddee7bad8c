"""`ringleader doctor`: what works on a machine or a cluster, and how to mend what does not."""
