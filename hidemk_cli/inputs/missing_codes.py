"""Numbers that probably stand for a missing value."""

import re

import numpy as np

_REPEATED_DIGIT = re.compile(r"-?(9+|88+|77+|99+[78])(\.9+)?")
MANY_VALUES = 10


def suspected_code(values: np.ndarray, *, of_trait: bool) -> float | None:
    """One like -999 or 99, far from the other values; or a negative whole number apart from all of them."""
    levels, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    ends = [*range(min(4, len(levels))), *range(max(4, len(levels) - 4), len(levels))]
    coded = [at for at in ends if _REPEATED_DIGIT.fullmatch(f"{levels[at]:.15g}")]
    if len(rest := np.delete(levels, coded)) > 1:
        for level in levels[coded].tolist():
            if max(rest[0] - level, level - rest[-1]) / 4 > rest[-1] / 2 - rest[0] / 2:
                return level
    negative, rest = levels[levels < 0], levels[levels >= 0]
    if not 0 < len(negative) <= 3 or (negative % 1).any():
        return None
    if of_trait and rest.tolist() in ([0, 1], [1, 2]):
        return float(negative[0])
    apart = len(rest) > MANY_VALUES and (rest[0] - negative[-1] > 1 or (rest % 1).any())
    return float(negative[0]) if apart and counts[: len(negative)].max() > 1 else None
