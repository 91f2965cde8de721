"""Weights in autocast's type. On a GPU, a cast for each layer costs as much as its product."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import Tensor, nn

from .matmul import product_dtype


class _Casts(threading.local):
    def __init__(self) -> None:
        self.by_weight: dict[Tensor, Tensor] = {}


_casts = _Casts()


def cast(weight: Tensor, dtype: torch.dtype) -> Tensor:
    """`weight.to(dtype)`, for use inside autograd functions."""
    if weight.dtype == dtype:
        return weight
    ready = None if torch.compiler.is_compiling() else _casts.by_weight.get(weight)
    return ready if ready is not None and ready.dtype == dtype else weight.to(dtype)


def casting_together(model: nn.Module, like: Tensor) -> AbstractContextManager[None]:
    """A context in which `cast` finds the model's matrices ready, if autocast narrows `like`."""
    dtype = product_dtype(like)
    idle = dtype == like.dtype or torch.compiler.is_compiling()
    return nullcontext() if idle else _prepared(model, dtype)


@contextmanager
def _prepared(model: nn.Module, dtype: torch.dtype) -> Iterator[None]:
    weights: list[Tensor] = [weight for weight in model.parameters() if weight.ndim == 2]
    copies = [torch.empty_like(weight, dtype=dtype) for weight in weights]
    with torch.no_grad():
        torch._foreach_copy_(copies, weights)
    before, _casts.by_weight = _casts.by_weight, dict(zip(weights, copies, strict=True))
    try:
        yield
    finally:
        _casts.by_weight = before
