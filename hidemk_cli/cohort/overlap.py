"""Whether two cohorts share samples. The genotypes decide, as IDs may be reused or changed."""

import numpy as np
from scipy.stats import poisson

SAME, ALIKE = 0.1, 0.2  # squared distances, relative to that of a random pair; siblings are at about a half
CHANCE = 1e-4
_PROBES, _PAIRS_AT_ONCE = 2000, 1 << 24


def _nearby(left: np.ndarray, right: np.ndarray, reach: float) -> np.ndarray:
    """For each row on the left, how many on the right are within reach."""
    limits, parts = (
        np.square(right).sum(axis=1) - reach,
        np.array_split(left, 1 + len(left) * len(right) // _PAIRS_AT_ONCE),
    )
    return np.concatenate(
        [(2 * part @ right.T - np.square(part).sum(axis=1)[:, None] >= limits).sum(axis=1) for part in parts]
    )


def shared_samples(first: np.ndarray, second: np.ndarray, namesakes: np.ndarray) -> np.ndarray:
    """The second cohort's samples that are in the first, from (samples, variants) counts of the same alleles.

    `namesakes` has each one's row in the first cohort by ID, or -1. A few variants cannot tell everyone apart, so
    matches count only beyond the rate at which the first cohort's own samples look alike.
    """
    first, second = first.astype(np.float32), second.astype(np.float32)
    typical = 2 * float(first.var(axis=0).sum())
    alike = _nearby(first[:: 1 + len(first) // _PROBES], first, ALIKE * typical) - 1
    named = np.flatnonzero(namesakes >= 0)
    by_id = named[np.square(second[named] - first[namesakes[named]]).sum(axis=1) <= SAME * typical]
    by_calls = np.flatnonzero(_nearby(second, first, SAME * typical))
    for found, expected in (
        (by_id, len(named) * alike.mean() / len(first)),
        (by_calls, len(second) * (alike > 0).mean()),
    ):
        if len(found) and poisson.sf(len(found) - 1, expected) < CHANCE:
            return found
    return by_id[:0]
