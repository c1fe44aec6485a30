"""The network's data: regions of variants, with the samples dealt into tiles of 64 that each belong to one fold."""

from dataclasses import dataclass

import numpy as np
import torch

from hidemk_cli import limits
from hidemk_cli.compiling import kernel
from hidemk_cli.config import TrainSettings
from hidemk_cli.devices import device_for, free_bytes
from hidemk_cli.models.columns import Columns
from hidemk_cli.models.response import Response
from hidemk_cli.runtime import in_parallel
from hidemk_cli.simd import LANES

PADDING = -1


def working_bytes(settings: TrainSettings, regions: np.ndarray, slots: int, members: int) -> float:
    """On a GPU: five arrays of each member's units for a batch, the batch itself twice, and Adam's seven arrays."""
    variants, channels = regions.size, len(regions) * settings.channels
    dense = (variants**2 * slots if settings.depth == 0 else 0) + (variants * channels if settings.depth < 2 else 0)
    weights = dense + variants * (slots + settings.channels) + channels * settings.dense_units
    return 4 * max(settings.batch_size, 1024) * variants * (5 * members + 2 * slots) + 28 * members * weights


def make_regions(columns: Columns, usable: np.ndarray, size: int) -> np.ndarray:
    """(regions, size) rows. No region crosses a chromosome, and each chromosome's last is filled with PADDING."""
    rows = np.flatnonzero(usable)
    parts = np.split(rows, np.flatnonzero(np.diff(columns.chromosomes[rows])) + 1)
    return np.concatenate([np.pad(part, (0, -len(part) % size), constant_values=PADDING) for part in parts]).reshape(
        -1, size
    )


@dataclass(frozen=True)
class Tiles:
    """Tile t is in fold t mod folds. Values over samples are (tiles, 64)."""

    regions: np.ndarray
    order: np.ndarray  # the samples
    folds: int
    binary: bool
    genotypes: torch.Tensor  # int8 (tiles, regions, size, slots, 64); on the host if the device has no room
    trait: torch.Tensor
    present: torch.Tensor  # 0 where a tile is not full
    offset: torch.Tensor  # the linear predictor that the network adds to
    rival: torch.Tensor  # the predictor of the model without a network
    covariates: torch.Tensor  # (k, tiles, 64), with the intercept

    def __len__(self) -> int:
        return len(self.trait)


def deal(
    columns: Columns,
    response: Response,
    regions: np.ndarray,
    offset: np.ndarray,
    settings: TrainSettings,
    rng: np.random.Generator,
    rival: np.ndarray | None = None,
) -> Tiles:
    """Cases are spread evenly over the tiles. A network on a few regions has too little work in a step for a GPU."""
    folds, searched = settings.folds, len(settings.l1) * settings.folds * settings.for_comparison
    needed = working_bytes(settings, regions, columns.width, max(settings.members, searched))
    pays = settings.for_comparison or not settings.screen
    device = device_for(columns.device, needed, f"a network on {regions.size:,} variants") if pays else "cpu"
    samples = rng.permutation(np.flatnonzero(response.used))
    if response.binary:
        samples = samples[np.argsort(response.values[samples], kind="stable")]
    count = -(-len(samples) // (LANES * folds)) * folds
    present = (np.arange(count * LANES) < len(samples)).reshape(LANES, count).T
    order = np.ascontiguousarray(np.resize(samples, (LANES, count)).T)
    shape = (count, *regions.shape, columns.width, LANES)
    limits.require_memory(1.2 * np.prod(shape, dtype=float), f"a network on {regions.size:,} variants")
    genotypes = torch.zeros(shape, dtype=torch.int8)

    def fill(region: int) -> None:
        _gather(columns.read_all(regions[region][regions[region] != PADDING]), order, region, genotypes.numpy())

    list(in_parallel(fill, range(len(regions)), columns.threads))
    if device == "cuda" and 2 * needed + genotypes.nbytes < free_bytes():
        genotypes = genotypes.to(device)
    parts = (
        response.values[order],
        present,
        offset[order],
        (offset if rival is None else rival)[order],
        response.design[:, order],
    )
    tensors = (torch.tensor(part, dtype=torch.float32, device=device) for part in parts)
    return Tiles(regions, order, folds, response.binary, genotypes, *tensors)


@kernel
def _gather(values: np.ndarray, order: np.ndarray, region: int, genotypes: np.ndarray) -> None:
    for variant in range(values.shape[0]):
        for slot in range(values.shape[1]):
            row = values[variant, slot]
            for tile in range(len(order)):
                samples, target = order[tile], genotypes[tile, region, variant, slot]
                for lane in range(LANES):
                    target[lane] = row[np.uint64(samples[lane])]
