"""Uncertain calls whose errors are their own, corrected by their neighbours.

An imputed dosage already holds all that its neighbours know of the variant. A dosage from low-depth reads does not, so
a cause's neighbours tell of the trait beyond its own calls, and would be discoveries. Regression calibration mends
that: a call is replaced by the best linear prediction of the true genotype from it and its neighbours.
"""

import numpy as np

from hidemk_cli.cohort.genotype_model import neighbour_count, strongest
from hidemk_cli.cohort.packing import correlations, mean_and_sd, pack, unpack
from hidemk_cli.cohort.staging import Staged

# An error of its own is a part of a variant that no neighbour can predict. So the least unpredicted variances, relative
# to 1 - R2, bound the share of the error that is of this kind. It is 1 for independent errors and about 0.1 if imputed.
LOW_QUANTILE, LEAST_SHARE = 0.1, 0.3
CHANCE_Z = 5  # that a neighbour's correlation must reach
REFINED = "variants whose uncertain calls were corrected by their neighbours"  # as the log and the manifest count them
_RIDGE, _STEPS = 1e-3, 1024


def refined(staged: Staged, rows: range, sex: np.ndarray) -> np.ndarray:
    """Packed calls of some rows of the staged variants, which may span chromosomes."""
    parts = []
    for span in staged.spans:
        if own := range(max(span.start, rows.start), min(span.stop, rows.stop)):
            window, inner, strata = staged.surroundings(span, own, sex)
            quality, maf = (staged.variants[name][own].to_numpy() for name in ("INFO", "DOSAGE_MAF"))
            parts.append(refine_calls(window, inner, quality, maf, strata))
    return np.concatenate(parts)


def refine_calls(
    window: np.ndarray, rows: range, quality: np.ndarray, maf: np.ndarray, strata: np.ndarray
) -> np.ndarray:
    """Packed calls for `rows` of a packed window, given their dosages' R2 and minor allele frequency.

    `strata` has a label for each sample.
    """
    calls, samples, errors = window[rows.start : rows.stop].copy(), len(strata), 1 - quality
    if not len(uncertain := np.flatnonzero(errors > 0)):
        return calls
    members = [np.flatnonzero(strata == stratum) for stratum in np.unique(strata)]
    linked = correlations(window, window, samples)
    fits = [_regression(linked, rows[row], samples) for row in uncertain]
    unpredicted = np.array([variance for _, _, variance in fits])
    ratios = unpredicted / errors[uncertain]
    share = min(np.quantile(ratios, LOW_QUANTILE, weights=errors[uncertain], method="inverted_cdf"), 1)
    if share < LEAST_SHARE:
        return calls
    sd = mean_and_sd(window, samples)[1].clip(1e-9)
    for row, (near, slopes, _), noise in zip(uncertain, fits, (share / ratios).clip(max=1 - 1 / _STEPS)):
        if not len(near):
            continue
        used = np.append(rows[row], near)
        weights = np.append(1 - noise, noise * slopes) / sd[used]
        values = unpack(window[used])[:, :samples]
        # In whole numbers, so that samples with the same calls tie exactly on every CPU.
        predicted = np.einsum("i,ij", np.rint(weights / np.abs(weights).max() * _STEPS).astype(np.int32), values)
        for each in members:
            values[0, each] = _ranked_as(values[0, each], predicted[each], maf[row])
        if np.ptp(values[0]):
            calls[row] = pack(values[0])
    return calls


def _regression(linked: np.ndarray, row: int, samples: int) -> tuple[np.ndarray, np.ndarray, float]:
    """Of one standardised variant on its neighbours: their rows, their slopes, and the variance that is left."""
    strength = np.abs(linked[row]) * (np.abs(linked[row]) > CHANCE_Z / np.sqrt(samples))
    strength[row] = 0
    near = strongest(strength, neighbour_count(samples))
    slopes = np.linalg.solve(linked[np.ix_(near, near)] + _RIDGE * np.eye(len(near)), linked[row, near])
    return near, slopes, max(1 - slopes @ linked[row, near], 1e-6)


def _ranked_as(calls: np.ndarray, predicted: np.ndarray, maf: float) -> np.ndarray:
    """Calls dealt out in the order of the predictions, with the minor alleles that rounding lost. Ties get the same.

    Homozygotes are as in Hardy-Weinberg proportions or, as in inbred lines and haploids, as many as there were.
    """
    if calls.mean() > 1:
        return 2 - _ranked_as(2 - calls, -predicted, maf)
    shares, maf = np.bincount(calls, minlength=3) / len(calls), max(maf, calls.mean() / 2)
    double = max(maf**2, shares[2]) if shares[1] else maf
    sizes = np.bincount(places := predicted - predicted.min()) / len(calls)
    ranked = np.searchsorted([1 - 2 * maf + double, 1 - double], np.cumsum(sizes) - sizes / 2)
    return ranked[places] if shares[0] < 1 else calls
