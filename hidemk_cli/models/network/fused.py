"""The hierarchy as one threaded CPU operation. `layers.plain_hierarchy` is the expression that it replaces."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from hidemk_cli.models.network.kernels import head, local
from hidemk_cli.models.network.kernels.pieces import ACTIVATIONS
from hidemk_cli.simd import LANES

# Is told, in a backward pass, the sum over samples of the gradient at the first layer's units, and of its square.
Observer = Callable[[torch.Tensor, torch.Tensor], None]
# Factors of 0 or 1 / (1 - rate), and for each (member, tile) where its (variants, 64) of them start.
Dropout = tuple[torch.Tensor, np.ndarray]


def _buffer(*shape: int) -> np.ndarray:
    """On a cache line, and from NumPy, whose huge pages cost far fewer faults than torch's small ones."""
    room = np.empty(math.prod(shape) + 16, np.float32)
    return room[-room.ctypes.data // 4 % 16 :][: math.prod(shape)].reshape(shape)


class FusedHierarchy(torch.autograd.Function):
    """The backward pass reuses the forward pass's memory, so it runs once."""

    @staticmethod
    def forward(
        context: Any,
        genotypes: torch.Tensor,
        tiles: np.ndarray,
        activation: str,
        dropout: Dropout | None,
        observer: Observer | None,
        *weights: torch.Tensor,
    ) -> torch.Tensor:
        first, second, dense, output = (part.detach().contiguous().numpy() for part in weights)
        keep, offsets = (
            (dropout[0].numpy(), dropout[1]) if dropout else (np.empty(0, np.float32), np.empty((0, 0), np.int64))
        )
        code, members = ACTIVATIONS.index(activation), len(first)
        channels, units = (_buffer(members, len(tiles), width, LANES) for width in (dense.shape[2] - 1, dense.shape[1]))
        context.data, context.observer = (genotypes.numpy(), np.ascontiguousarray(tiles)), observer
        context.local, context.head = (
            (first, second, keep, offsets, code, channels),
            (dense, output, code, channels, units),
        )
        out = torch.empty((members, len(tiles) * LANES))
        local.forward(*context.data, *context.local)
        head.forward(*context.head, out.numpy())
        return out

    @staticmethod
    def backward(context: Any, *upstream: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        first, second, dense, output = (torch.empty(part.shape) for part in (*context.local[:2], *context.head[:2]))
        squares = torch.empty(first.shape[:3])
        head.backward(*context.head, upstream[0].contiguous().numpy(), dense.numpy(), output.numpy())
        # Few enough members at a time that their running sums stay in the cache, and enough pieces for the threads.
        parts = min(len(first), max(-(-len(first) // 13), -(-4 * torch.get_num_threads() // first.shape[1]), 2))
        local.backward(*context.data, parts, *context.local, first.numpy(), second.numpy(), squares.numpy())
        del context.local, context.head
        if context.observer:
            context.observer(first[..., -1], squares)
        return None, None, None, None, None, first, second, dense, output
