"""`ringleader report`: runs and scaling studies as one HTML page that needs nothing else."""
