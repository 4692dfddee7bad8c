"""The GPU monitor. `../gpu_samples.py` is what it shares with the rank."""
