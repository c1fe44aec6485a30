"""Sex, which the copies of chromosome X depend on."""

import numpy as np
import polars as pl

from hidemk_cli.knockoffs.packing import UNCALLED, call_counts, unpack
from hidemk_cli.knockoffs.staging import Staged
from hidemk_cli.runtime import log

MALE, FEMALE = 1, 2
_MIN_VARIANTS, _MAX_VARIANTS = 20, 2000
_OUTSIDE_PAR = (2_781_479, 154_931_044)  # in both GRCh37 and GRCh38


def resolve_sex(staged: Staged, given: np.ndarray) -> np.ndarray | None:
    """Each sample's sex, inferred from X heterozygosity where it is not given. None if that is unclear."""
    unknown = given == 0
    if not unknown.any():
        return given
    on_x = staged.variants.with_row_index().filter(pl.col("CONTIG") == "X")
    outside = on_x.filter(pl.col("POS").is_between(*_OUTSIDE_PAR))
    rows = (outside if len(outside) >= _MIN_VARIANTS else on_x)["index"].to_numpy()
    packed = staged.read(rows[:: 1 + len(rows) // (2 * _MAX_VARIANTS)])
    counts = call_counts(packed, len(given))
    frequency = (counts[:, 1] / 2 + counts[:, 2]) / counts[:, :3].sum(axis=1)
    common = np.flatnonzero(np.abs(frequency - 0.5) < 0.45)
    if len(common) < _MIN_VARIANTS:
        return None
    observed, expected = np.zeros((2, len(given)))
    for row in common:
        calls = unpack(packed[row])[: len(given)]
        observed += calls == 1
        expected += (calls != UNCALLED) * 2 * frequency[row] * (1 - frequency[row])
    share = observed / np.maximum(expected, 1e-9)  # near 0 in males and near 1 in females
    unclear = ((share > 0.1) & (share < 0.3)) | (expected < 1)
    if unclear[unknown].mean() > 0.02:
        return None
    sex = np.where(unknown, np.where(share < 0.2, MALE, FEMALE), given)
    log.info("sex inferred from X: %d males and %d females", *((sex[unknown] == code).sum() for code in (MALE, FEMALE)))
    return sex
