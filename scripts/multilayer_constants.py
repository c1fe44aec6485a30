"""Estimate the factor by which the multilayer filter's FDR can exceed its target, for M copies.

    python scripts/multilayer_constants.py

In order of falling tau, each null group is a win for the original with probability 1 / (M + 1). The factor is the
mean, over such walks, of the highest value that M x wins / (1 + losses) takes.
"""

import argparse

import numpy as np
from scipy import stats

from hidemk_cli.runtime import random_stream
from hidemk_cli.selection.guarantee import CONSTANTS

BATCHES, WALKS = 20, 20_000
# The ratio tends to 1, so its peak comes early: waits of this many wins are drawn.
WINS = 500


def batch_means(rng: np.random.Generator) -> list[float]:
    """One estimate for each M. The wait for the first win has most of the variance, so it is stratified."""
    waits = rng.standard_exponential((WALKS, WINS), np.float32)
    waits[:, 0] = stats.expon.ppf((np.arange(WALKS) + rng.random(WALKS)) / WALKS)
    wins = np.arange(1, WINS + 1, dtype=np.float32)
    means = []
    for copies in CONSTANTS:
        losses = np.floor(waits / np.float32(np.log1p(1 / copies))).cumsum(axis=1)
        means.append((copies * wins / (1 + losses)).max(axis=1, initial=1).mean(dtype=float))
    return means


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=1)
    seed = parser.parse_args().seed
    means = np.array([batch_means(random_stream(seed, "multilayer constants", batch)) for batch in range(BATCHES)])
    print("| M | Estimate | Standard error | Constant in use |\n|---|---|---|---|")
    for (copies, in_use), mean, error in zip(CONSTANTS.items(), means.mean(axis=0), stats.sem(means)):
        print(f"| {copies} | {mean:.4f} | {error:.4f} | {in_use:.2f} |")


if __name__ == "__main__":
    main()
