"""Array operations that several steps share."""

import numpy as np


def group_sums(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """(rows, columns) values and each row's group, numbered from 0, to (groups, columns) sums."""
    return np.stack([np.bincount(groups, column) for column in values.T], axis=1)
