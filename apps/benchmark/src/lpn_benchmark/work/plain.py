"""Sampling, search and grouping as one would write them in plain torch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

MAX_PAIRS = 1 << 27  # distances held at once


def pick(pos: Tensor, nearest: Tensor, row: Tensor) -> tuple[Tensor, Tensor]:
    """One step of sampling: the squared distances (B, N) to the picks, and the next pick (B,)."""
    nearest = nearest.minimum((pos - pos.take_along_dim(row[:, None, None], 1)).square().sum(2))
    return nearest, nearest.argmax(1)


def sample(pos: Tensor, count: int, step: Callable[..., tuple[Tensor, Tensor]]) -> Tensor:
    nearest, rows = pos.new_full(pos.shape[:2], torch.inf), [pos.new_zeros(len(pos)).long()]
    for _ in range(count - 1):
        nearest, row = step(pos, nearest, rows[-1])
        rows.append(row)
    return torch.stack(rows, 1)


def nearest(query: Tensor, pos: Tensor, k: int) -> Tensor:
    squares = (query[:, :, None] - pos[:, None]).square().sum(3)
    return squares.topk(k, largest=False).indices


def search(pos: Tensor, k: int, step: Callable[..., Tensor]) -> Tensor:
    chunks = pos.split(max(1, MAX_PAIRS // pos[..., 0].numel()), 1)
    return torch.cat([step(query, pos, k) for query in chunks], 1)


class _Algorithms(torch.autograd.Function):
    """The paper's lookup and pooling, which build the (B, N, K, C) tensor and then free it."""

    @staticmethod
    def forward(ctx: Any, lifted: Tensor, index: Tensor) -> Tensor:
        cloud = torch.arange(len(index), device=index.device)[:, None, None]
        pooled, slot = lifted[cloud, index].max(2)
        ctx.save_for_backward(index, slot)
        return pooled

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        index, slot = ctx.saved_tensors
        return torch.zeros_like(grad).scatter_add(1, index.gather(2, slot), grad), None


def grouping(
    features: Tensor, pos: Tensor, index: Tensor, weight: Tensor, offset: Tensor
) -> Tensor:
    source = pos @ offset.T
    return _Algorithms.apply(features @ weight.T + source, index) - source
