"""Single variants against a binary trait, where a rare allele or few cases defeat the normal approximation.

Samples are binned by their risk without the variant. A variant is then a small table, whatever the cohort's size.
"""

import numpy as np
from scipy.special import expit, log_ndtr, logit, ndtri_exp

from hidemk_cli.compiling import kernel
from hidemk_cli.models.columns import Columns
from hidemk_cli.models.response import Response
from hidemk_cli.runtime import in_parallel

BINS, WIDEST_LOG_ODDS = 48, 12.0
NORMAL_Z = 2.0  # below which the normal P is good enough
_CALLS = np.arange(3.0)[:, None]


def binary_tests(originals: Columns, response: Response, rows: np.ndarray) -> np.ndarray:
    """(3, rows): the log odds ratio of the minor allele, its error, and the normal deviate of its P."""
    samples = np.flatnonzero(response.used)
    log_odds = response.null.predictor[samples].clip(-WIDEST_LOG_ODDS, WIDEST_LOG_ODDS)
    bins = np.unique(((log_odds - log_odds.min()) * BINS / max(np.ptp(log_odds), 1)).astype(int), return_inverse=True)[
        1
    ]
    offsets = logit(np.bincount(bins, expit(log_odds)) / np.bincount(bins))
    cells = np.full(len(response.used), 2 * len(offsets), np.uint8)
    cells[samples] = 2 * bins + response.values[samples]

    def test(part: np.ndarray) -> np.ndarray:
        calls = (originals.read(part, np.zeros(len(part), int)) + originals.scale // 2) // originals.scale
        tables = _tables(calls, cells, 2 * len(offsets) + 1)[..., :-1].reshape(len(part), 3, -1, 2)
        counts, cases = tables.sum(axis=3), tables[..., 1].sum(axis=2)
        return np.array([*_firth(counts, cases, offsets), _saddlepoint(counts, cases, offsets)])

    parts = np.array_split(rows, -(-len(rows) // 256)) if len(rows) else []
    return np.hstack([np.empty((3, 0)), *in_parallel(test, parts, originals.threads)])


@kernel
def _tables(calls: np.ndarray, cells: np.ndarray, size: int) -> np.ndarray:
    tables = np.zeros((len(calls), 3, size), np.int32)
    for row in range(len(calls)):
        for sample, cell in enumerate(cells):
            tables[row, np.uint8(min(calls[row, sample], 2)), cell] += 1
    return tables


def _firth(counts: np.ndarray, cases: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Firth's (1993) estimate of an intercept and a slope. counts: (variants, 3, bins). cases: (variants, 3)."""
    design, estimates = np.column_stack([np.ones(3), _CALLS]), np.zeros((len(counts), 2))
    for _ in range(100):
        risks = expit(offsets + (estimates @ design.T)[..., None])
        weights = counts * risks * (1 - risks)
        information = design.T * weights.sum(axis=2)[:, None] @ design + 1e-9 * np.eye(2)
        covariance = np.linalg.inv(information)
        leverages = weights * (design @ covariance * design).sum(axis=2)[..., None]
        score = (cases + (leverages * (0.5 - risks) - counts * risks).sum(axis=2)) @ design
        information += design.T * (leverages * risks * (1 - risks)).sum(axis=2)[:, None] @ design
        step = np.linalg.solve(information, score[..., None])[..., 0]
        estimates += step / np.abs(step).max(axis=1, keepdims=True).clip(1)
        if np.abs(step).max() < 1e-4:
            break
    return estimates[:, 1], np.sqrt(covariance[:, 1, 1])


def _saddlepoint(counts: np.ndarray, cases: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Of the score test, with both tails from Barndorff-Nielsen's formula (Dey, Schmidt, Abecasis and Lee 2017)."""
    risks = expit(offsets)
    weights = counts @ (risks * (1 - risks))
    centred = _CALLS.T - weights @ _CALLS / weights.sum(axis=1, keepdims=True)
    score = ((cases - counts @ risks) * centred).sum(axis=1)
    z = score / np.sqrt((weights * centred**2).sum(axis=1) + 1e-12)
    far = np.abs(z) > NORMAL_Z
    counts, target = counts[far], np.abs(score[far])

    def log_tail(values: np.ndarray) -> np.ndarray:
        low, high = np.full((2, len(target)), [[-20.0], [5.0]])  # of the log of the tilt
        for _ in range(24):
            tilt = np.exp((low + high) / 2)
            shifts = tilt[:, None, None] * values
            tilted = expit(offsets + shifts)
            short = (counts * (tilted - risks) * values).sum(axis=(1, 2)) < target
            low, high = np.where(short, np.log(tilt), low), np.where(short, high, np.log(tilt))
        gains = np.logaddexp(0, offsets + shifts) - np.logaddexp(0, offsets) - risks * shifts
        root = np.sqrt((2 * (tilt * target - (counts * gains).sum(axis=(1, 2)))).clip(1e-6))
        # At the edge of the scores that can occur there is no spread left; half a case's worth stands in for it.
        spread = np.maximum((counts * tilted * (1 - tilted) * values**2).sum(axis=(1, 2)), 1 / (2 * np.pi * tilt**2))
        return log_ndtr(-root - np.log(tilt * np.sqrt(spread) / root) / root)

    tails = np.logaddexp(log_tail(centred[far, :, None]), log_tail(-centred[far, :, None]))
    z[far] = -np.sign(z[far]) * ndtri_exp(np.minimum(tails, 0) - np.log(2))
    return z
