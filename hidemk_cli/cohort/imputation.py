"""Missing calls, drawn from the genotype model. A mean would mark the original, which alone would have fractions."""

import numpy as np

from hidemk_cli.artifacts import SCRATCH
from hidemk_cli.cohort import genotype_model
from hidemk_cli.cohort.genotype_model import neighbour_count, standardized_rows, strongest
from hidemk_cli.cohort.packing import UNCALLED, correlations, pack, pad, unpack
from hidemk_cli.cohort.staging import Staged
from hidemk_cli.cohort.store import PIECE_VARIANTS
from hidemk_cli.compiling import kernel
from hidemk_cli.inputs.genotypes import DOSAGE_SCALE
from hidemk_cli.runtime import in_parallel, progress, random_stream

_GUIDES = 4  # neighbours consulted for a first guess


def fill_staged(staged: Staged, sex: np.ndarray, covariates: np.ndarray, seed: int, threads: int) -> None:
    """Fills in missing calls, and points `staged` at the complete ones."""
    variants, workspace = staged.variants, staged.workspace
    gaps = variants["UNCALLED"].to_numpy() > 0
    pieces = [
        (span, span[start : start + PIECE_VARIANTS])
        for span in staged.spans
        for start in range(0, len(span), PIECE_VARIANTS)
    ]
    pieces = [(span, rows) for span, rows in pieces if gaps[rows.start : rows.stop].any()]

    def fill_piece(piece: tuple[range, range]) -> None:
        span, rows = piece
        if workspace.has(name := f"{SCRATCH}/filled-{rows.start}.npy"):
            return
        packed, inner, strata = staged.surroundings(span, rows, sex)
        window = unpack(packed)[:, : len(sex)]
        filled = np.empty((len(rows), len(sex)), np.int8)
        rng = random_stream(seed, "missing calls", rows.start)
        for stratum in np.unique(strata):
            members = strata == stratum
            filled[:, members] = fill_missing(window.compress(members, axis=1), inner, covariates[members], rng)
        workspace.save_array(name, pack(filled))

    for _ in progress(in_parallel(fill_piece, pieces, threads), "filling in", len(pieces)):
        pass
    for _, rows in pieces:
        staged.filled_from[rows.start : rows.stop] = rows.start


def fill_missing(window: np.ndarray, rows: range, covariates: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Complete calls for `rows` of the int8 (variants, samples) window, whose other rows serve as neighbours."""
    samples = window.shape[1]
    no_guides = np.empty(0, np.int64)
    packed = np.stack([pack(_guess(window, row, no_guides)) for row in range(len(window))])
    strength = np.abs(correlations(packed, packed, samples))
    np.fill_diagonal(strength, 0)
    neighbours = [strongest(row, neighbour_count(samples)) for row in strength]
    # The neighbours have gaps too. A first guess at them keeps the model nearly as sharp as on complete data.
    predictors = pad(np.stack([_guess(window, row, near[:_GUIDES]) for row, near in enumerate(neighbours)]))
    predictors *= DOSAGE_SCALE
    covariate_rows = standardized_rows(covariates)
    filled = window[rows.start : rows.stop].copy()
    for calls, row in zip(filled, rows):
        if not len(gaps := np.flatnonzero(calls == UNCALLED)):
            continue
        target = pad(calls)
        target[samples:] = UNCALLED
        near = predictors[neighbours[row]]
        model = genotype_model.fit(target, near, covariate_rows)
        at_gaps = pad(near[:, gaps])
        no_members = np.empty((0, 1, 2, 0), np.uint64)
        rows_used, covariates_used = np.arange(len(near)), pad(covariate_rows[:, gaps])
        eta = genotype_model.linear_predictors(model.weights, at_gaps, rows_used, no_members, covariates_used)
        tickets = pad(gaps.astype(np.uint32))[None]
        drawn = genotype_model.draw(model, eta, tickets, rng.bit_generator.random_raw(1), len(gaps))
        calls[gaps] = unpack(drawn)[0, : len(gaps)]
    return filled


@kernel
def _guess(window: np.ndarray, row: int, guides: np.ndarray) -> np.ndarray:
    """A row with each gap set to the commonest call beside its first called guide's, or else the commonest of all."""
    calls = window[row].copy()
    for guide in np.append(guides, row):
        table = np.zeros((4, 4), np.int64)
        for sample in range(len(calls)):
            table[window[guide, sample], window[row, sample]] += 1
        likeliest = np.full(4, UNCALLED, np.int8)
        for call in range(3):
            if table[call, :3].any():
                likeliest[call] = table[call, :3].argmax()
        if guide == row:
            likeliest[UNCALLED] = np.diag(table)[:3].argmax()
        left = 0
        for sample in range(len(calls)):
            if calls[sample] == UNCALLED:
                calls[sample] = likeliest[window[guide, sample]]
                left += calls[sample] == UNCALLED
        if not left:
            break
    return calls
