"""`ringleader sweep`: one training job for each point of a grid."""
