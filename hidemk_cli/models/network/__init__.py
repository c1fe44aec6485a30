"""HiDe-MK: the hierarchy, its kernels, its training and the published recipes."""
