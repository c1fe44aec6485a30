"""Imputed dosages for a simulated cohort, as a BGEN.

As in real imputation, a dosage is the expected genotype given all that was measured nearby, so that errors are shared
between neighbours and no neighbour's dosage knows more about a variant than its own does.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hidemk_cli.inputs.bgen import warnings_as_errors
from hidemk_cli.simulation.cohorts import Cohort
from hidemk_cli.writing import atomic_path

TYPED_SHARE = 0.1
RELIABILITY = 0.12  # of what shared haplotypes tell of any other variant, beyond the typed ones' linear prediction
WINDOW, MARGIN, BINS = 100, 40, 32


def genotype_chances(cohort: Cohort, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """(samples, 3) for each variant in turn."""
    count, samples = cohort.genotypes.shape
    typed: np.ndarray = rng.random(int(count)) < TYPED_SHARE
    seeds, males = rng.integers(2**62, size=int(count)), cohort.samples["SEX"] == 1
    on_x = cohort.variants["CHROM"] == "X"
    for first in range(0, count, WINDOW):
        rows = np.arange(max(0, first - MARGIN), min(count, first + WINDOW + MARGIN))
        true = cohort.genotypes[rows] - cohort.genotypes[rows].mean(axis=1, keepdims=True)
        true /= true.std(axis=1, keepdims=True)
        noise = np.stack([np.random.default_rng(seed).standard_normal(int(samples)) for seed in seeds[rows]])
        measured = true + noise * (~typed[rows, None] * np.sqrt(1 / RELIABILITY - 1))
        predicted = np.linalg.solve(measured @ measured.T + np.eye(len(rows)), measured @ true.T).T @ measured
        for row in range(first, min(count, first + WINDOW)):
            calls, score = cohort.genotypes[row].astype(int), predicted[row - rows[0]]
            bins = calls if typed[row] else ((score - score.min()) / np.ptp(score) * (BINS - 1)).round().astype(int)
            bins = bins + BINS * (on_x[row] & males.to_numpy())
            table = np.bincount(3 * bins + calls, minlength=6 * BINS).reshape(-1, 3)
            yield (table / table.sum(axis=1, keepdims=True).clip(1))[bins]


def unimputed_chances(cohort: Cohort, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """The same, from a noisy measure of each variant alone, as low-depth reads give. R2 runs from about 0.3 to 1."""
    for calls in cohort.genotypes:
        noise = calls.std() * np.sqrt(1 / rng.uniform(0.3, 1) - 1) + 1e-3
        logs = -(((rng.normal(calls, noise)[:, None] - np.arange(3)) / noise) ** 2) / 2
        odds = np.exp(logs - logs.max(axis=1, keepdims=True)) * (np.bincount(calls, minlength=3) + 1e-9)
        yield odds / odds.sum(axis=1, keepdims=True)


def write_imputed(
    cohort: Cohort, prefix: Path, lacking: np.ndarray, probabilities: Iterator[np.ndarray], force: bool
) -> None:
    """PREFIX.bgen, at 8 bits, without the rows `lacking` and with REF last; and PREFIX.sample."""
    from bgen import BgenWriter

    people, left_out = cohort.samples, set(lacking.tolist())
    males = people["SEX"].to_numpy() == 1
    with warnings_as_errors(), atomic_path(Path(f"{prefix}.bgen"), replace=force) as partial:
        try:
            with BgenWriter(str(partial), len(people), people["IID"].to_list(), "zlib") as writer:
                sites = cohort.variants.select("CHROM", "POS", "ID", "REF", "ALT").iter_rows()
                for row, ((chrom, position, name, ref, alt), chances) in enumerate(zip(sites, probabilities)):
                    chances, haploid = np.ascontiguousarray(chances[:, ::-1]), males & (chrom == "X")
                    chances[haploid] = chances[haploid][:, [0, 2, 1]] * [1, 1, np.nan]
                    if row not in left_out:
                        ploidy = (2 - haploid).astype(np.uint8) if haploid.any() else 2
                        writer.add_variant(name, name, chrom, position, [alt, ref], chances, ploidy)
        finally:
            Path(f"{partial}.bgi").unlink(missing_ok=True)  # it holds the time, so that no two would be the same
    with atomic_path(Path(f"{prefix}.sample"), replace=force) as partial:
        rows = (f"{family} {name} 0 {sex}\n" for family, name, sex in people.select("FID", "IID", "SEX").iter_rows())
        partial.write_text("ID_1 ID_2 missing sex\n0 0 0 D\n" + "".join(rows))
