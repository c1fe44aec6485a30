"""The chain of steps, on one machine or on SLURM."""
