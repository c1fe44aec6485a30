"""The cohort's files in a knockoffs folder. docs/formats.md describes them."""

from collections.abc import Callable

import numpy as np

from hidemk_cli.artifacts import Folder
from hidemk_cli.cohort.packing import copy_rows

SAMPLES, COVARIATES, KINSHIP, RUNNERS_UP = "samples.tsv", "covariates.npy", "kinship.npy", "runners-up.npy"
SAMPLE_COLUMNS = ("FID", "IID", "SEX", "FAMILY")  # any further column is a trait from the .fam or .psam
PIECE_VARIANTS = 1024
PATTERNS = (SAMPLES, COVARIATES, KINSHIP, RUNNERS_UP, f"originals/{'[0-9]' * 6}.npy")


def originals_name(piece: int) -> str:
    return f"originals/{piece:06}.npy"


def read_originals(folder: Folder, rows: np.ndarray) -> np.ndarray:
    """As they are stored. Rows count the variants in genome order."""
    return gather(lambda piece: folder.array(originals_name(piece)), *np.divmod(rows, PIECE_VARIANTS))


def gather(load: Callable[[int], np.ndarray], pieces: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Row `places[i]` of piece `pieces[i]`, for each i."""
    if pieces[0] == pieces[-1] and (np.diff(places) == 1).all() and (pieces == pieces[0]).all():
        return load(int(pieces[0]))[places[0] : places[-1] + 1]
    gathered = None
    for piece in np.unique(pieces).tolist():
        stored = load(piece)
        if gathered is None:
            gathered = np.empty((len(pieces), *stored.shape[1:]), stored.dtype)
        copy_rows(stored, places[pieces == piece], gathered, np.flatnonzero(pieces == piece))
    assert gathered is not None
    return gathered
