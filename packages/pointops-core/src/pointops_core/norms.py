"""The arithmetic of batch norm around the `normalize` operators."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from . import operators
from .backends import fusible
from .layout import compute_dtype, sum_dtype, valid_mask

Total = Callable[[Tensor], Tensor] | None  # sums a tensor over the processes that share a batch


class NormState(NamedTuple):
    """A norm's tensors, each (C,), and its epsilon."""

    weight: Tensor
    bias: Tensor
    running_mean: Tensor
    running_var: Tensor
    eps: float


class Statistics(NamedTuple):
    """What a batch is normalised with."""

    affine: Tensor  # (3, C) the mean, `weight * inverse_std` and the bias
    inverse_std: Tensor  # (C,)
    rows: Tensor | None  # how many rows they came from; None for the running statistics


def count_rows(x: Tensor, lengths: Tensor | None) -> Tensor:
    """How many rows of `x` (B, N, C) are not padding, as a scalar of the type of batch sums."""
    dtype = sum_dtype(x.device)
    if lengths is None:
        return torch.full((), x.shape[0] * x.shape[1], dtype=dtype, device=x.device)
    return valid_mask(x, lengths).sum(dtype=dtype)


def observe(
    sums: Tensor, count: Tensor, state: NormState, momentum: float | None, total: Total
) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, variance and row count of a batch, differentiable in its `sums` (2, C) of values
    and of squares. With a `momentum`, the running statistics move towards them."""
    if total is not None:
        joint = total(torch.cat([sums, count.expand_as(sums[:1])]))
        sums, count = joint[:2], joint[2, 0].detach()
    rows = count.clamp(min=1)
    mean, square = sums / rows
    variance = torch.addcmul(square, mean, mean, value=-1).clamp(min=0)
    if momentum is not None:
        with torch.no_grad():
            dtype = state.running_mean.dtype
            rate = (count > 1).to(dtype) * momentum  # one row has no variance to learn
            state.running_mean.lerp_(mean.to(dtype), rate)
            state.running_var.lerp_((variance * (rows / (rows - 1).clamp(min=1))).to(dtype), rate)
    return mean, variance, rows


def _statistics(
    x: Tensor, state: NormState, mean: Tensor, variance: Tensor, rows: Tensor | None
) -> Statistics:
    dtype = compute_dtype(x.dtype)
    inverse_std = (variance.to(dtype) + state.eps).rsqrt()
    affine = torch.stack([mean, state.weight * inverse_std, state.bias]).to(dtype)
    return Statistics(affine, inverse_std, rows)


def running_statistics(x: Tensor, state: NormState) -> Statistics:
    """The stored statistics, for `x`."""
    return _statistics(x, state, state.running_mean, state.running_var, None)


@fusible
def batch_statistics(
    x: Tensor, lengths: Tensor | None, state: NormState, momentum: float | None, total: Total
) -> Statistics:
    """The statistics of the valid rows of `x` (B, N, C); see `observe`."""
    sums = operators.channel_sums(x, lengths)
    return _statistics(x, state, *observe(sums, count_rows(x, lengths), state, momentum, total))


@fusible
def normalize_frozen(
    x: Tensor, state: NormState, lengths: Tensor | None, relu: bool, residual: Tensor | None
) -> Tensor:
    """`operators.normalize` with the running statistics."""
    return operators.normalize(x, running_statistics(x, state).affine, lengths, relu, residual)


@fusible
def normalize_backward(
    grad: Tensor, x: Tensor, found: Statistics, lengths: Tensor | None, relu: bool, total: Total
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of `x`, the weight and the bias, through a batch's statistics too."""
    sums = operators.normalize_sums(grad, x, found.affine, lengths, relu)
    if found.rows is None:
        drift = torch.zeros_like(sums)
    else:
        drift = (sums if total is None else total(sums)) / found.rows
        drift[1] *= found.inverse_std.square()
    for_x = operators.normalize_grad(grad, x, found.affine, lengths, relu, drift)
    return for_x, sums[1] * found.inverse_std, sums[0]
