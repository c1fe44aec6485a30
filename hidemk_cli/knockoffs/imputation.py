"""Missing calls, drawn from the genotype model. A mean would mark the original, which alone would have fractions."""

import numpy as np

from hidemk_cli.inputs.genotypes import DOSAGE_SCALE
from hidemk_cli.knockoffs import genotype_model
from hidemk_cli.knockoffs.neighbours import neighbour_count, strongest
from hidemk_cli.knockoffs.packing import UNCALLED, correlations, pack, pad
from hidemk_cli.knockoffs.scit import standardized_rows
from hidemk_cli.simd import kernel

_GUIDES = 4  # neighbours consulted for a first guess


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
        no_members = np.empty((0, 1, at_gaps.shape[1]), np.int8)
        calls[gaps] = genotype_model.draw(model, at_gaps, no_members, pad(covariate_rows[:, gaps]), rng)[0, : len(gaps)]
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
