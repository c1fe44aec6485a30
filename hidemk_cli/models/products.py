"""Weighted products of int8 rows, a range of samples at a time, on any device."""

from collections.abc import Iterator

import numpy as np
import torch

from hidemk_cli.models.scans import scan_rows
from hidemk_cli.runtime import random_stream

_CHUNK, _STRIP = 2048, 256


def float_chunks(rows: np.ndarray, centres: np.ndarray, device: str) -> Iterator[tuple[slice, torch.Tensor]]:
    """Ranges of samples, each with the centred rows there as float32."""
    middle = torch.tensor(centres[:, None], dtype=torch.float32, device=device)
    for start in range(0, rows.shape[1], _CHUNK):
        span = slice(start, start + _CHUNK)
        yield span, torch.from_numpy(rows[:, span]).to(device).float().sub_(middle)


def on_device(values: np.ndarray, device: str) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.float32, device=device)


def pair_scores(
    rows: np.ndarray,
    split: int | None,
    residual: np.ndarray,
    weights: np.ndarray,
    device: str,
    sample: int | None = None,
) -> np.ndarray:
    """Score statistics of the products of centred rows: those before `split` by those after or, with no split, each
    by the later ones. With `sample`, their variances come from that many random samples only."""
    centres = scan_rows(rows, np.zeros(len(rows), bool), weights[None].astype(np.float32))[0, 0] / weights.sum()
    strips = [(slice(first, first + _STRIP), slice(first, None)) for first in range(0, len(rows), _STRIP)]
    if sample and sample < rows.shape[1]:
        order = random_stream(0, "pair variances").permutation(rows.shape[1])
        rows, residual, weights = rows.take(order, axis=1), residual[order], weights[order]
    sample = sample if weights[:sample].sum() > weights.sum() / 200 else None
    scores, variances = torch.zeros((2, len(rows), len(rows)), device=device)
    along, weight, seen = on_device(residual, device), on_device(weights, device), 0.0
    for span, part in float_chunks(rows, centres, device):
        squares = part.square() if sample is None or span.start < sample else None
        seen += 0 if squares is None else weights[span].sum()
        for left, right in strips if split is None else [(slice(split), slice(split, None))]:
            scores[left, right].addmm_(part[left] * along[span], part[right].T)
            if squares is not None:
                variances[left, right].addmm_(squares[left] * weight[span], squares[right].T)
    scores /= (variances * (weights.sum() / seen) + 1e-6).sqrt()
    return (scores.triu(1) if split is None else scores[:split, split:]).cpu().numpy()
