"""Batch norm for padded batches, fused with ReLU and a residual."""

import math
from typing import Any

import torch
from torch import Tensor, distributed, nn

from pointops_core import checks, compute_dtype, norms, operators, zero_padding
from pointops_core.matmul import no_autocast, outer_sum, project
from pointops_core.norms import count_rows

from .recompute import is_replaying, rebuildable


class _AllReduce(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, group: Any) -> Tensor:
        ctx.group, total = group, x.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total, group=group)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _AllReduce.apply(grad, ctx.group), None


def _total(group: Any) -> norms.Total:
    return None if group is None else lambda x: _AllReduce.apply(x, group)


class _Normalize(torch.autograd.Function):
    """`affine`, `inverse_std` and `rows` are the fields of `norms.Statistics`."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        residual: Tensor | None,
        affine: Tensor,
        inverse_std: Tensor,
        rows: Tensor | None,
        lengths: Tensor | None,
        relu: bool,
        group: Any,
    ) -> Tensor:
        ctx.save_for_backward(x, lengths, affine, inverse_std, rows)
        ctx.relu, ctx.group = relu, group
        return operators.normalize(x, affine, lengths, relu, residual)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        checks.first_order()
        x, lengths, *found = ctx.saved_tensors
        grad = grad.contiguous()
        grads = norms.normalize_backward(
            grad, x, norms.Statistics(*found), lengths, ctx.relu, _total(ctx.group)
        )
        return *grads, grad if ctx.needs_input_grad[3] else None, *[None] * 6


class _Scatter(torch.autograd.Function):
    """The mean (A,) of the valid rows of `x` (B, N, A), and their centred scatter matrix (A, A)."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, lengths: Tensor | None, count: Tensor
    ) -> tuple[Tensor, Tensor]:
        mean = operators.channel_sums(x, lengths)[0] / count
        # torch 2.11 compiles an output that is an idle cast to a zero gradient, hence the copy.
        mean = mean.to(compute_dtype(x.dtype), copy=True)
        centered = zero_padding(x - mean, lengths)
        ctx.save_for_backward(x, mean, lengths, count)
        return mean, outer_sum(centered, centered)

    @staticmethod
    def backward(ctx: Any, for_mean: Tensor, for_scatter: Tensor) -> tuple[Tensor, None, None]:
        checks.first_order()
        x, mean, lengths, count = ctx.saved_tensors
        both = for_scatter + for_scatter.T
        constant = for_mean / count - (both * mean).sum(1)
        return zero_padding(project(x.to(mean.dtype), both, constant), lengths), None, None


class Norm(nn.Module):
    """Batch norm over the last axis that leaves padding out of its statistics.

    Its running statistics update once even when it is recomputed, and `synchronize_norms` makes it
    sum over a process group, on CPU too. A single row normalises to the bias.
    """

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, channels: int, eps: float = 1e-5, momentum: float = 0.1) -> None:
        super().__init__()
        self.eps, self.momentum = eps, momentum
        self.group: Any = None
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))
        self.register_buffer("running_mean", torch.zeros(channels))
        self.register_buffer("running_var", torch.ones(channels))

    def extra_repr(self) -> str:
        return f"{len(self.weight)}, eps={self.eps}, momentum={self.momentum}"

    def forward(
        self,
        x: Tensor,
        lengths: Tensor | None = None,
        *,
        relu: bool = False,
        residual: Tensor | None = None,
    ) -> Tensor:
        """`relu(norm(x)) + residual` for `x` (B, C), (B, N, C) or (B, N, K, C).

        `lengths` (B,) counts valid rows along N. Padding gets 0, plus the residual.
        """
        if not x.is_floating_point():
            raise TypeError(f"features must be floating point, not dtype {x.dtype}")
        if x.shape[-1] != len(self.weight):
            raise ValueError(f"expected {len(self.weight)} channels, not shape {tuple(x.shape)}")
        if x.ndim != 3:
            shape = x.shape[0], math.prod(x.shape[1:-1]), x.shape[-1]
            lengths = None if lengths is None else lengths * math.prod(x.shape[2:-1])
            residual = None if residual is None else residual.reshape(shape)
            return self.forward(x.reshape(shape), lengths, relu=relu, residual=residual).view_as(x)
        if residual is not None:
            if residual.shape != x.shape:
                raise ValueError(f"residual is {tuple(residual.shape)}, not {tuple(x.shape)}")
            residual = residual.to(x.dtype)
        lengths = checks.lengths("lengths", lengths, x, check=False)
        state = self._state()
        if not (self.training or torch.is_grad_enabled()):
            return norms.normalize_frozen(x, state, lengths, relu, residual)
        with torch.no_grad():
            if self.training:
                found = norms.batch_statistics(x, lengths, state, *self._learning())
            else:
                found = norms.running_statistics(x, state)
        inputs = x, self.weight, self.bias, residual, *found, lengths
        out = _Normalize.apply(*inputs, relu, self.group)

        def build(x: Tensor, residual: Tensor | None) -> Tensor:
            return operators.normalize(x, found.affine, lengths, relu, residual)

        return rebuildable(out, build, x, residual)

    def fold(
        self, sums: Tensor | None = None, count: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The norm as `z * scale + shift`, both (C,), for a `z` that is never built.

        In training it needs `sums` (2, C), of z and of its square, best in float64, and the scalar
        `count` of rows. It is differentiable in `sums`, and updates the running statistics.
        """
        mean, variance = self.running_mean, self.running_var
        if self.training:
            if sums is None or count is None:
                raise ValueError("in training, fold needs the batch's sums and count")
            mean, variance, _ = norms.observe(sums, count, self._state(), *self._learning())
        scale = self.weight * (variance + self.eps).rsqrt()
        dtype = compute_dtype(self.weight.dtype)
        return scale.to(dtype), (self.bias - mean * scale).to(dtype)

    def fold_linear(
        self, x: Tensor, weight: Tensor, bias: Tensor | None, lengths: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """One weight (C, A) and bias (C,) that do `norm(linear(x, weight, bias))`.

        The batch statistics come from the covariance of `x` (B, N, A), so the (B, N, C) product is
        not needed.
        """
        sums = count = None
        if self.training:
            lengths = checks.lengths("lengths", lengths, x, check=False)
            count = count_rows(x, lengths)
            center, scatter = _Scatter.apply(x, lengths, count.clamp(min=1))
            wide = weight.to(center.dtype)
            with no_autocast(x):
                mean = (wide @ center + (0 if bias is None else bias)).to(count.dtype)
                spread = ((wide @ scatter) * wide).sum(1)
            sums = torch.stack([count * mean, spread + count * mean.square()])
        scale, shift = self.fold(sums, count)
        return weight * scale[:, None], shift if bias is None else shift + bias * scale

    def _state(self) -> norms.NormState:
        buffers = self.running_mean, self.running_var
        return norms.NormState(self.weight, self.bias, *buffers, self.eps)

    def _learning(self) -> tuple[float | None, norms.Total]:
        """The momentum of this call, and its sum over processes."""
        return None if is_replaying() else self.momentum, _total(self.group)


def synchronize_norms(module: nn.Module, group: Any = None) -> None:
    """Make every `Norm` in `module` take its statistics over `group`, by default all processes."""
    for norm in module.modules():
        if isinstance(norm, Norm):
            norm.group = distributed.group.WORLD if group is None else group
