"""Learned image compression, after Mentzer et al. (CVPR 2018)."""
