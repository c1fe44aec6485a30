"""An ensemble of HiDe-MK networks as one torch module: covariates + posterior + hierarchy.

Each variant's M + 1 slots feed one unit, each region's units feed a few channels, and all channels feed a dense layer.
With a depth of 1 or 0, dense layers of the same width replace the second local layer or both. The posterior is
sampled beforehand, and enters as its linear predictor. Each layer's last input weight is its bias.
"""

import math
from collections.abc import Callable

import numpy as np
import torch

from hidemk_cli.config import TrainSettings
from hidemk_cli.limits import require_memory
from hidemk_cli.models.network.fused import Dropout, FusedHierarchy, Observer
from hidemk_cli.models.network.tiles import Tiles
from hidemk_cli.simd import LANES

ACTIVATE: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "elu": torch.nn.functional.elu,
    "relu": torch.relu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "linear": lambda values: values,
}


def _batch(genotypes: torch.Tensor, tiles: np.ndarray, device: torch.device) -> torch.Tensor:
    """float32 (regions, size, slots, samples)."""
    return genotypes[torch.from_numpy(tiles)].to(device).permute(1, 2, 3, 0, 4).flatten(3).float()


def _watched(values: torch.Tensor, observer: Observer | None) -> torch.Tensor:
    if observer:
        values.register_hook(lambda gradient: observer(gradient.sum(-1), gradient.square().sum(-1)))
    return values


def _dropped(units: torch.Tensor, dropout: Dropout | None) -> torch.Tensor:
    if dropout is None:
        return units
    keep, offsets = dropout
    windows = keep.unfold(0, units[0, ..., 0].numel() * LANES, 1)[torch.from_numpy(offsets)]
    return units * windows.unflatten(2, (-1, LANES)).transpose(1, 2).reshape(units.shape)


def _dense(weights: torch.Tensor, inputs: torch.Tensor) -> torch.Tensor:
    return torch.baddbmm(weights[..., -1:], weights[..., :-1], inputs)


def plain_hierarchy(
    inputs: torch.Tensor, activation: str, dropout: Dropout | None, observer: Observer | None, *weights: torch.Tensor
) -> torch.Tensor:
    """(members, samples), from inputs (regions, size, slots, samples). A layer is local where its weights have an axis
    for regions. `observer` watches the first layer's units or, if that layer is dense, the inputs."""
    first, second, dense, output = weights
    activate = ACTIVATE[activation]
    if first.dim() == 4:
        totals = _watched(torch.einsum("mrvs,rvsn->mrvn", first[..., :-1], inputs) + first[..., -1:], observer)
    else:
        inputs = inputs.expand(len(first), *inputs.shape)
        totals = _dense(
            first,
            _watched(inputs.clone().requires_grad_(), observer).flatten(1, 3) if observer else inputs.flatten(1, 3),
        )
    units = _dropped(activate(totals), dropout)
    if second.dim() == 4:
        channels = (second[..., :-1] @ units + second[..., -1:]).flatten(1, 2)
    else:
        channels = _dense(second, units.flatten(1, -2))
    return _dense(output, activate(_dense(dense, activate(channels))))[:, 0]


class Network(torch.nn.Module):
    """All weights of a member are one row of `weights`; `layers` gives them their shapes."""

    def __init__(
        self, data: Tiles, settings: TrainSettings, centres: np.ndarray, scales: np.ndarray, members: int
    ) -> None:
        """The network sees (stored value - centre) x scale; both are (regions, size, slots)."""
        super().__init__()
        self.data, self.settings = data, settings
        device = data.trait.device
        self.centres, self.scales = (
            torch.tensor(part, dtype=torch.float32, device=device) for part in (centres, scales)
        )
        regions, size, slots = centres.shape
        variants, channels = regions * size, regions * settings.channels
        self.shapes = {
            "first": (regions, size, slots + 1) if settings.depth else (variants, variants * slots + 1),
            "second": (regions, settings.channels, size + 1) if settings.depth == 2 else (channels, variants + 1),
            "dense": (settings.dense_units, channels + 1),
            "output": (1, settings.dense_units + 1),
            "covariates": (len(data.covariates),),
        }
        self.sizes = [math.prod(shape) for shape in self.shapes.values()]
        require_memory(28 * members * sum(self.sizes), f"training {members} networks of {sum(self.sizes):,} weights")
        self.weights = torch.nn.Parameter(torch.zeros((members, sum(self.sizes)), device=device))
        self.fused = device.type == "cpu" and settings.depth == 2

    def layers(self, flat: torch.Tensor) -> dict[str, torch.Tensor]:
        return {
            name: part.unflatten(1, shape)
            for (name, shape), part in zip(self.shapes.items(), flat.split(self.sizes, 1))
        }

    def initialize(self, rng: np.random.Generator, start: np.ndarray | float = 0.1) -> None:
        """`start` in the first layer, where chance must put no slot ahead, and Glorot normal after it."""
        layers = self.layers(self.weights.data)
        for name in ("first", "second", "dense", "output"):
            weights = layers[name][..., :-1]
            spread = math.sqrt(2 / (weights.shape[-1] + weights.shape[-2]))
            weights.copy_(torch.from_numpy(rng.standard_normal(weights.shape, np.float32) * np.float32(spread)))
        if self.settings.depth:
            layers["first"][..., :-1] = torch.as_tensor(start)

    def forward(
        self,
        tiles: np.ndarray,
        members: slice = slice(None),
        dropout: Dropout | None = None,
        observer: Observer | None = None,
    ) -> torch.Tensor:
        """The linear predictor, (members, samples)."""
        data, layers = self.data, self.layers(self.weights[members])
        first, second, dense, output, linear = layers.values()
        if self.settings.depth:  # scaling the weights leaves the genotypes as int8
            scaled = first[..., :-1] * self.scales
            first = torch.cat([scaled, first[..., -1:] - (scaled * self.centres).sum(-1, keepdim=True)], dim=-1)
        arguments = (self.settings.activation, dropout, observer, first, second, dense, output)
        if self.fused:
            hierarchy = FusedHierarchy.apply(data.genotypes, tiles, *arguments)
        else:
            inputs = _batch(data.genotypes, tiles, first.device)
            inputs = inputs if self.settings.depth else (inputs - self.centres[..., None]) * self.scales[..., None]
            hierarchy = plain_hierarchy(inputs, *arguments)
        return linear @ data.covariates[:, tiles].flatten(1) + data.offset[tiles].flatten() + hierarchy

    def input_gradients(self, *, of_mean: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the mean square over samples, each (members, regions, size, slots), of the gradient of the
        linear predictor, or of the trait's mean, with respect to the scaled inputs."""
        data, totals = self.data, [torch.zeros((), device=self.weights.device)] * 2

        def observer(*sums: torch.Tensor) -> None:
            totals[:] = [total + part for total, part in zip(totals, sums)]

        for tiles in np.array_split(np.arange(len(data)), -(-len(data) // 16)):
            predictor = self(tiles, observer=observer)
            output = predictor.sigmoid() if of_mean and data.binary else predictor
            torch.autograd.backward((output * data.present[tiles].flatten()).sum())
        self.weights.grad = None
        mean, square = (total / data.present.sum() for total in totals)
        if self.settings.depth:
            weights = self.layers(self.weights.data)["first"][..., :-1]
            mean, square = mean[..., None] * weights, square[..., None] * weights.square()
        return mean.cpu().numpy(), square.cpu().numpy()
