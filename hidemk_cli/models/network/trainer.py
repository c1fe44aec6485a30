"""Trains every member of an ensemble on one pass over the data, each with its own L1 weight and held-out fold."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch

from hidemk_cli.errors import UsageError
from hidemk_cli.models.network.layers import Network
from hidemk_cli.runtime import progress, random_stream, stop_if_abandoned
from hidemk_cli.simd import LANES

_BETAS, _EPSILON = (0.9, 0.999), 1e-7
_DROPOUT_STARTS = 1 << 18
CHECKPOINT_SECONDS = 3.0


class Checkpoints(Protocol):
    def load(self, name: str) -> dict[str, np.ndarray] | None: ...

    def save(self, name: str, arrays: dict[str, np.ndarray]) -> None: ...


@dataclass(frozen=True)
class Plan:
    name: str  # seeds the batches, and names the checkpoint
    l1: np.ndarray  # per member
    validate: bool  # member m holds out fold m mod folds
    proximal: bool = False  # L1 as a threshold after each step, not a part of the loss; the rate then decays too
    weight_decay: float = 0.0


# From the validation losses so far, (epochs + 1, members), the first being those before training: the members whose
# present weights are to be kept, and whether to stop.
Rule = Callable[[np.ndarray], tuple[np.ndarray, bool]]


class Trainer:
    """Adam. A loss is the squared error, or the cross-entropy of a binary trait."""

    def __init__(self, network: Network, plan: Plan, seed: int) -> None:
        self.network, self.plan, self.seed = network, plan, seed
        self.data, self.settings, weights = network.data, network.settings, network.weights.data
        self.moments = torch.zeros((2, *weights.shape), device=weights.device)
        self.kept = weights.clone()
        self.losses = np.empty((0, len(weights)))
        self.areas = np.empty((0, len(weights)))  # under the validation ROC curve
        self._l1, self._decay = torch.zeros_like(weights), torch.zeros_like(weights[:1])
        first = network.layers(self._l1)["first"][..., :-1]
        first += torch.tensor(plan.l1, dtype=torch.float32, device=weights.device).view(-1, *[1] * (first.dim() - 1))
        for name in ("second", "dense", "output"):
            network.layers(self._decay)[name][..., :-1] = plan.weight_decay
        folds = self.data.folds
        trains = (np.arange(len(weights))[:, None] % folds != np.arange(len(self.data)) % folds) | (not plan.validate)
        self._trains = torch.tensor(trains, dtype=torch.float32, device=weights.device)
        self._keep = None
        if rate := self.settings.dropout:
            kept = random_stream(seed, "dropout").random(_DROPOUT_STARTS + self.data.regions.size * LANES) >= rate
            self._keep = torch.tensor(kept / (1 - rate), dtype=torch.float32, device=weights.device)

    def epoch(self, number: int) -> torch.Tensor:
        """Epochs count from 0. Gives the weights to judge the epoch by: its last or, if proximal, its steadier mean."""
        data, network = self.data, self.network
        rng = random_stream(self.seed, self.plan.name, number)
        # Folds take turns, so that every batch leaves each member about the same share.
        order = rng.permuted(np.arange(len(data)).reshape(-1, data.folds), axis=0).ravel()
        batches = np.array_split(order, max(1, round(len(data) / -(-self.settings.batch_size // LANES))))
        judged = torch.zeros_like(self.kept)
        for step, tiles in enumerate(batches, number * len(batches) + 1):
            dropout = (
                None
                if self._keep is None
                else (self._keep, rng.integers(_DROPOUT_STARTS, size=(len(self.kept), len(tiles))))
            )
            predictor = network(tiles, dropout=dropout)
            with torch.no_grad():
                shares = (self._trains[:, tiles, None] * data.present[tiles]).flatten(1)
                shares /= shares.sum(1, keepdim=True).clamp_(min=1)
                trait = data.trait[tiles].flatten()
                slopes = predictor.sigmoid() - trait if data.binary else 2 * (predictor - trait)
            # A scalar with the loss's gradient. Given the slopes themselves, torch would import sympy, which is slow.
            surrogate = (predictor * (slopes * shares)).sum()
            self._step(torch.autograd.grad(surrogate, network.weights)[0], step, len(batches))
            if self.plan.proximal:
                judged.add_(network.weights.data, alpha=1 / len(batches))
        return judged if self.plan.proximal else network.weights.data

    def _step(self, gradient: torch.Tensor, step: int, batches: int) -> None:
        weights, (mean, square), rate = self.network.weights.data, self.moments, self.settings.learning_rate
        if self.plan.proximal:
            rate *= min(1, 2.05 - 2 * step / (batches * self.settings.epochs))
        else:
            gradient.addcmul_(self._l1, weights.sign())
        mean.lerp_(gradient, 1 - _BETAS[0])
        square.lerp_(gradient.square_().add_(1e-30), 1 - _BETAS[1])
        unbiased = (1 - _BETAS[1] ** step) ** 0.5
        size = rate * unbiased / (1 - _BETAS[0] ** step)
        weights.addcdiv_(mean, square.sqrt().add_(_EPSILON * unbiased), value=-size)
        if self.plan.proximal:
            # Adam moves a weight by about rate x z / sqrt(batches), so the threshold is a z-score over all samples.
            threshold = self._l1 * (rate / batches**0.5)
            weights.sub_(weights.clamp(-threshold, threshold)).mul_(1 - rate * self._decay)

    @torch.no_grad()
    def validate(self, *, hierarchy: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """Each member's summed loss on its held-out fold, and its area under the ROC curve there."""
        data = self.data
        losses, areas = np.zeros(len(self.kept)), np.full(len(self.kept), np.nan)
        for fold in range(min(data.folds, len(losses)) if self.plan.validate else 0):
            members, tiles = slice(fold, None, data.folds), np.arange(fold, len(data), data.folds)
            predictor = data.rival[tiles].view(1, -1)
            if hierarchy:
                predictor = torch.cat(
                    [self.network(part, members) for part in np.array_split(tiles, -(-len(tiles) // 32))], 1
                )
            present = data.present[tiles].flatten() > 0
            predictor, trait = predictor[:, present], data.trait[tiles].flatten()[present]
            each = (
                torch.nn.functional.softplus(predictor) - trait * predictor if data.binary else (predictor - trait) ** 2
            )
            losses[members] = each.double().sum(1).cpu().numpy()
            if data.binary and 0 < (cases := float(trait.sum())) < len(trait):
                ranks = trait.cpu().numpy()[predictor.cpu().numpy().argsort(axis=1)] @ np.arange(len(trait))
                areas[members] = (ranks - cases * (cases - 1) / 2) / (cases * (len(trait) - cases))
        return losses, areas

    def run(self, epochs: int, rule: Rule, checkpoints: Checkpoints | None) -> None:
        """Leaves the network with the weights that `rule` kept. The first row of `losses` is without the hierarchy."""
        tensors = {"weights": self.network.weights.data, "moments": self.moments, "kept": self.kept}
        if saved := checkpoints and checkpoints.load(self.plan.name):
            self.losses, self.areas = saved["losses"], saved["areas"]
            for name, tensor in tensors.items():
                tensor.copy_(torch.from_numpy(saved[name]))
        else:
            self._record(*self.validate(hierarchy=False))
        last_saved = time.monotonic()
        for number in progress(range(len(self.losses) - 1, epochs), self.plan.name):
            if number and rule(self.losses)[1]:
                break
            stop_if_abandoned()
            self.network.weights.data = self.epoch(number)
            self._record(*self.validate())
            keep = torch.from_numpy(rule(self.losses)[0])
            self.kept[keep] = self.network.weights.data[keep]
            self.network.weights.data = tensors["weights"]
            if checkpoints is not None and time.monotonic() - last_saved > CHECKPOINT_SECONDS:
                arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
                checkpoints.save(self.plan.name, {**arrays, "losses": self.losses, "areas": self.areas})
                last_saved = time.monotonic()
        if not (self.kept.isfinite().all() and np.isfinite(self.losses).any(axis=1).all()):
            raise UsageError(f"training diverged; lower --learning-rate from {self.settings.learning_rate:g}")
        self.network.weights.data.copy_(self.kept)

    def _record(self, losses: np.ndarray, areas: np.ndarray) -> None:
        self.losses = np.vstack([self.losses, np.nan_to_num(losses, nan=np.inf, posinf=np.inf)])
        self.areas = np.vstack([self.areas, areas])
