"""Find the variants that probably cause a trait. The steps are in `hidemk_cli.api`."""

import os

__version__ = "0.2.0"

# Idle OpenMP threads, torch's and numba's, would spin, and two runs on one machine would slow each other twentyfold.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
