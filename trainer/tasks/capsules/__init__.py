"""CapsNet with reconstruction (Sabour, Frosst and Hinton, 2017)."""
