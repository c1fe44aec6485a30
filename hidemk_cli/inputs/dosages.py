"""The one rule for dosages, in every format: how they become calls, and how well they were imputed."""

import numpy as np

from hidemk_cli.compiling import kernel
from hidemk_cli.inputs.calls import MISSING

GRID = 16384  # PLINK's steps to an allele. Every format passes through them, so that all round alike.


@kernel
def settle(dosages: np.ndarray, haploid: np.ndarray, scale: int, out: np.ndarray) -> tuple[float, float]:
    """Rounds float32 dosages, from 0 to 2 or NaN, to `scale` steps an allele. A haploid call is 0 or 2.

    Gives MaCH's R2: the dosages' variance over that of true genotypes in Hardy-Weinberg proportions. Calls have 1.
    And, where that is under 1, the dosages' minor allele frequency, which rounding distorts.
    """
    called = single = total = squares = fractions = np.int64(0)
    for sample in range(len(out)):
        known = dosages[sample] == dosages[sample]
        steps = np.int32(dosages[sample] * np.float32(GRID) + np.float32(0.5)) if known else np.int32(0)
        steps = min(max(steps, np.int32(0)), np.int32(2 * GRID))
        rounded = np.int32(steps * np.int32(scale) + np.int32(GRID // 2)) >> 14
        if haploid[sample] & (scale == 1):
            rounded = np.int32(2 * (steps >= GRID))
        out[sample] = rounded if known else MISSING
        called += known
        single += known & haploid[sample]
        total += steps
        squares += np.int32(steps * steps)
        fractions |= steps & (GRID - 1)
    if not fractions:
        return 1.0, 0.0
    mean = total / called / GRID
    quality = (squares / called / GRID**2 - mean**2) / (mean * (1 - mean / 2) * (1 + single / called))
    return min(quality, 1.0), min(mean, 2 - mean) / 2
