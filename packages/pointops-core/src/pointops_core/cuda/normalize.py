"""Both passes of batch norm, fused with ReLU and a residual, once its statistics are known."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..norms import NormState
from .launch import Value, kernel, launch, load_wide, programs_for, tile_for, tile_of

ELEMENTS = 2048


def _run(program: Any, x: Tensor, lengths: Tensor | None, *args: Any, relu: bool) -> None:
    (batch, points, channels), tile = x.shape, tile_for(x.shape[2], ELEMENTS)
    programs = programs_for(batch * points, channels, tile)
    launch(program, programs, x, lengths, *args, batch * points, points, channels, relu, **tile)


def normalize(
    x: Tensor,
    affine: Tensor,
    lengths: Tensor | None,
    relu: bool,
    residual: Tensor | None,
    out: Tensor,
) -> None:
    _run(_normalize, x, lengths, *affine.unbind(), None, 0.0, residual, out, relu=relu)


def normalize_frozen(
    x: Tensor, state: NormState, lengths: Tensor | None, relu: bool, residual: Tensor | None
) -> Tensor:
    out = torch.empty_like(x, memory_format=torch.contiguous_format)
    tables = state.running_mean, state.weight, state.bias, state.running_var
    _run(_normalize, x, lengths, *tables, state.eps, residual, out, relu=relu)
    return out


def normalize_grad(
    grad: Tensor,
    x: Tensor,
    affine: Tensor,
    lengths: Tensor | None,
    relu: bool,
    drift: Tensor,
    out: Tensor,
) -> None:
    _run(_normalize_grad, x, lengths, affine, grad, drift, out, relu=relu)


@triton.jit
def unpadded(lengths: Value, row: Value, rows: Value, points: Value) -> Any:
    """Which of the flat rows exist and are not padding."""
    valid = row < rows
    if lengths is not None:
        valid &= row % points < tl.load(lengths + row // points, valid, 0)
    return valid


@triton.jit
def table_row(table: Value, number: Value, channel: Value, channels: Value) -> Any:
    return load_wide(table + number * channels + channel, channel < channels)


@triton.jit
def passed_gradient(
    grad: Value,
    x: Value,
    valid: Value,
    affine: Value,
    channel: Value,
    channels: Value,
    RELU: tl.constexpr,
) -> Any:
    """The gradient that ReLU lets through, and the centred input."""
    upstream = load_wide(grad, valid)
    centered = load_wide(x, valid) - table_row(affine, 0, channel, channels)
    if RELU:
        scaled = centered * table_row(affine, 1, channel, channels)
        upstream = tl.where(scaled + table_row(affine, 2, channel, channels) <= 0, 0, upstream)
    return upstream, centered


@kernel
def _normalize(
    x: Value,
    lengths: Value,
    mean: Value,
    scale: Value,
    shift: Value,
    variance: Value,
    eps: tl.float64,
    residual: Value,
    out: Value,
    rows: Value,
    points: Value,
    channels: Value,
    RELU: tl.constexpr,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """With a `variance`, `scale` has yet to be divided by the deviation."""
    row, channel, inside = tile_of(rows, channels, ROWS, WIDTH)
    at, valid = row * channels + channel, inside & unpadded(lengths, row, rows, points)
    value = load_wide(x + at, valid) - table_row(mean, 0, channel, channels)
    factor = table_row(scale, 0, channel, channels)
    if variance is not None:
        spread = table_row(variance, 0, channel, channels).to(value.dtype)
        factor *= inverse_root(spread + tl.full((), eps, tl.float64).to(value.dtype))
    value = value * factor + table_row(shift, 0, channel, channels)
    if RELU:
        value = tl.where(value < 0, 0, value)
    value = tl.where(valid, value, 0)
    if residual is not None:
        value += load_wide(residual + at, inside)
    tl.store(out + at, value, inside)


@triton.jit
def inverse_root(x: Value) -> Any:
    """`tl.rsqrt` has only the precision of float32."""
    return 1 / tl.sqrt(x)


@kernel
def _normalize_grad(
    x: Value,
    lengths: Value,
    affine: Value,
    grad: Value,
    drift: Value,
    out: Value,
    rows: Value,
    points: Value,
    channels: Value,
    RELU: tl.constexpr,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    row, channel, inside = tile_of(rows, channels, ROWS, WIDTH)
    at, valid = row * channels + channel, inside & unpadded(lengths, row, rows, points)
    upstream, centered = passed_gradient(grad + at, x + at, valid, affine, channel, channels, RELU)
    upstream -= table_row(drift, 0, channel, channels)
    upstream -= table_row(drift, 1, channel, channels) * centered
    value = upstream * table_row(affine, 1, channel, channels)
    tl.store(out + at, tl.where(valid, value, 0), inside)
