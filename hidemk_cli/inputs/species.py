"""Whether chromosomes 24 and 26 are PLINK's codes for the human Y and MT, or another species' autosomes."""

import numpy as np
import polars as pl

from hidemk_cli.errors import InputError

VARIANTS_SEEN = 64  # of each kind
LEAST_EXPECTED, AS_HETEROZYGOUS = 20, 0.7


class SpeciesCheck:
    """Y and MT have next to no heterozygotes, and the human autosomes have many."""

    def __init__(self) -> None:
        self._seen = {True: np.zeros(3), False: np.zeros(3)}  # variants, heterozygotes, and those expected
        self._where = ""

    def wanted(self, haploid: bool) -> int:
        return max(0, VARIANTS_SEEN - int(self._seen[haploid][0]))

    def see(self, haploid: bool, variants: pl.DataFrame, values: np.ndarray, scale: int, source: str) -> None:
        if haploid:
            self._where = f"{source}: chromosome {variants['CHROM'][0]}"
        for row in values[: self.wanted(haploid)]:
            if len(calls := (row[row >= 0] + scale // 2) // scale):
                self._seen[haploid] += 1, (calls == 1).sum(), calls.sum() * (1 - calls.mean() / 2)

    def conclude(self) -> None:
        (_, found, expected), (_, usual, usually_expected) = self._seen[True], self._seen[False]
        if min(expected, usually_expected) < LEAST_EXPECTED:
            return
        if found / expected + 0.01 >= AS_HETEROZYGOUS * usual / usually_expected:
            raise InputError(
                f"{self._where} would be Y or MT in humans, but its calls are like those of the autosomes; "
                "give --chr-set the number of autosomes (22 for humans)"
            )
