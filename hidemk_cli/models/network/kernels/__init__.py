"""The hierarchy's layers as numba kernels on tiles of 64 samples. `fused.py` makes them one torch operation."""
