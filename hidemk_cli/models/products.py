"""Weighted products of int8 rows, a range of samples at a time, on any device."""

from collections.abc import Iterator

import numpy as np
import torch

_CHUNK = 2048


def float_chunks(
    rows: np.ndarray, centres: np.ndarray, device: str, stop: int | None = None
) -> Iterator[tuple[slice, torch.Tensor]]:
    """Ranges of samples, each with the centred rows there as float32."""
    middle = torch.tensor(centres[:, None], dtype=torch.float32, device=device)
    for start in range(0, min(rows.shape[1], stop or rows.shape[1]), _CHUNK):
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
    """Score statistics of the products of centred rows: those before `split` by those after, or all by all.

    With `sample`, their variances come from that many samples only.
    """
    centres = np.array([row @ weights for row in rows]) / weights.sum()
    left, right = slice(split), slice(split, None)
    along, weight = on_device(residual, device), on_device(weights, device)
    scores = sum((part[left] * along[span]) @ part[right].T for span, part in float_chunks(rows, centres, device))
    variances, seen = torch.zeros((), device=device), 0.0
    for span, part in float_chunks(
        rows, centres, device, sample if weights[:sample].sum() > weights.sum() / 200 else None
    ):
        part.square_()
        variances, seen = variances + (part[left] * weight[span]) @ part[right].T, seen + weights[span].sum()
    return (scores / (variances * (weights.sum() / seen) + 1e-6).sqrt()).cpu().numpy()
