"""Optical flow with PWC-Net (Sun, Yang, Liu and Kautz, 2018)."""
