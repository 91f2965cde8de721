"""Batch norm's sums over all rows. Programs write partial sums, so the totals are repeatable, and
one more kernel does all that follows from them."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..layout import compute_dtype
from ..norms import NormState, Statistics, Total
from .launch import Value, block_of, kernel, launch, load_wide, parts_for, tile_for, tile_of
from .normalize import inverse_root, normalize_grad, passed_gradient, table_row, unpadded

ELEMENTS = 2048
MAX_PARTS = 512
FINISHED_WIDTH = 4  # channels for one program of the last kernel


def _partial_sums(
    x: Tensor, lengths: Tensor | None, dtype: torch.dtype, *backward: Tensor | bool | None
) -> Tensor:
    """(parts, 2, C) for `channel_sums` or, given grad, affine and relu, for `normalize_sums`."""
    (batch, points, channels), tile = x.shape, tile_for(x.shape[2], ELEMENTS)
    parts, programs = parts_for(batch * points, channels, tile, MAX_PARTS)
    out = x.new_empty(parts, 2, channels, dtype=dtype)
    sizes = batch * points, points, channels, parts
    launch(_sums, programs, x, lengths, out, *sizes, *backward or (None, None, False), **tile)
    return out


def _moment_parts(x: Tensor, lengths: Tensor | None) -> Tensor:
    """A variance is a difference of sums, so they are kept in twice the precision of `x`."""
    return _partial_sums(x, lengths, torch.float32 if x.itemsize == 2 else torch.float64)


def _finish(program: Any, partial: Tensor, *args: Any) -> None:
    parts, _, channels = partial.shape
    programs = triton.cdiv(channels, FINISHED_WIDTH)
    launch(program, programs, partial, parts, channels, *args, MAX_PARTS, FINISHED_WIDTH)


def channel_sums(x: Tensor, lengths: Tensor | None, out: Tensor) -> None:
    torch.sum(_moment_parts(x, lengths), 0, dtype=out.dtype, out=out)


def normalize_sums(
    grad: Tensor, x: Tensor, affine: Tensor, lengths: Tensor | None, relu: bool, out: Tensor
) -> None:
    torch.sum(_partial_sums(x, lengths, out.dtype, grad, affine, relu), 0, out=out)


def batch_statistics(
    x: Tensor, lengths: Tensor | None, state: NormState, momentum: float | None, total: Total
) -> Statistics:
    if total is not None:
        return NotImplemented
    (batch, points, channels), dtype = x.shape, compute_dtype(x.dtype)
    found = Statistics(*(x.new_empty(s, dtype=dtype) for s in ((3, channels), (channels,), ())))
    rate = momentum or 0.0
    _finish(_statistics, _moment_parts(x, lengths), lengths, batch, points, *state, rate, *found)
    return found


def normalize_backward(
    grad: Tensor, x: Tensor, found: Statistics, lengths: Tensor | None, relu: bool, total: Total
) -> tuple[Tensor, Tensor, Tensor]:
    if total is not None or found.rows is None:
        return NotImplemented
    affine, inverse_std, rows = found
    for_weight, for_bias = torch.empty_like(inverse_std), torch.empty_like(inverse_std)
    drift, for_x = affine.new_empty(2, x.shape[2]), x.new_empty(x.shape)
    partial = _partial_sums(x, lengths, affine.dtype, grad, affine, relu)
    _finish(_drift, partial, inverse_std, rows, for_weight, for_bias, drift)
    normalize_grad(grad, x, affine, lengths, relu, drift, for_x)
    return for_x, for_weight, for_bias


@kernel
def _sums(
    x: Value,
    lengths: Value,
    out: Value,
    rows: Value,
    points: Value,
    channels: Value,
    parts: Value,
    grad: Value,
    affine: Value,
    RELU: tl.constexpr,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    own, channel, _ = tile_of(rows, channels, ROWS, WIDTH)
    part = block_of(channels, WIDTH)
    plain = tl.zeros((ROWS, WIDTH), out.dtype.element_ty)
    products = tl.zeros((ROWS, WIDTH), out.dtype.element_ty)
    for turn in tl.range(tl.cdiv(rows, parts * ROWS), loop_unroll_factor=2):
        row = own + turn * tl.cast(parts, tl.int64) * ROWS
        at = row * channels + channel
        valid = (channel < channels) & unpadded(lengths, row, rows, points)
        if grad is None:
            first = load_wide(x + at, valid).to(plain.dtype)
            second = first
        else:
            first, second = passed_gradient(
                grad + at, x + at, valid, affine, channel, channels, RELU
            )
        plain += first
        products += first * second
    out += part * 2 * channels + channel
    tl.store(out, tl.sum(plain, 0)[None, :], channel < channels)
    tl.store(out + channels, tl.sum(products, 0)[None, :], channel < channels)


@triton.jit
def _totals(
    partial: Value, parts: Value, channels: Value, PARTS: tl.constexpr, WIDTH: tl.constexpr
) -> Any:
    """This program's channels (WIDTH,), and their two sums in float64."""
    part, channel = tl.arange(0, PARTS)[:, None], tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    at = partial + part * 2 * channels + channel[None, :]
    inside = (part < parts) & (channel < channels)[None, :]
    first, second = tl.load(at, inside, 0), tl.load(at + channels, inside, 0)
    return channel, tl.sum(first.to(tl.float64), 0), tl.sum(second.to(tl.float64), 0)


@triton.jit
def _valid_rows(lengths: Value, clouds: Value, points: Value, BLOCK: tl.constexpr) -> Any:
    total = tl.cast(clouds, tl.int64) * points
    if lengths is not None:
        for begin in range(0, clouds, BLOCK):
            cloud = begin + tl.arange(0, BLOCK)
            length = tl.load(lengths + cloud, cloud < clouds, points)
            total -= tl.sum(points - tl.minimum(tl.maximum(length, 0), points), 0)
    return total.to(tl.float64)


@kernel
def _statistics(
    partial: Value,
    parts: Value,
    channels: Value,
    lengths: Value,
    clouds: Value,
    points: Value,
    weight: Value,
    bias: Value,
    running_mean: Value,
    running_var: Value,
    eps: tl.float64,
    momentum: tl.float64,
    affine: Value,
    inverse_std: Value,
    counted: Value,
    PARTS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    channel, total, squares = _totals(partial, parts, channels, PARTS, WIDTH)
    inside, count = channel < channels, tl.maximum(_valid_rows(lengths, clouds, points, PARTS), 1)
    mean = total / count
    variance = squares / count - mean * mean
    variance = tl.where(variance < 0, 0, variance)
    inverse = inverse_root(variance + eps)
    tl.store(affine + channel, mean, inside)
    tl.store(affine + channels + channel, table_row(weight, 0, channel, channels) * inverse, inside)
    tl.store(affine + 2 * channels + channel, table_row(bias, 0, channel, channels), inside)
    tl.store(inverse_std + channel, inverse, inside)
    tl.store(counted, count)
    if (count > 1) & (momentum > 0):
        old_mean = table_row(running_mean, 0, channel, channels)
        old_variance = table_row(running_var, 0, channel, channels)
        tl.debug_barrier()  # other warps hold copies of these channels
        unbiased = variance * count / (count - 1)
        tl.store(running_mean + channel, old_mean + (mean - old_mean) * momentum, inside)
        tl.store(running_var + channel, old_variance + (unbiased - old_variance) * momentum, inside)


@kernel
def _drift(
    partial: Value,
    parts: Value,
    channels: Value,
    inverse_std: Value,
    counted: Value,
    for_weight: Value,
    for_bias: Value,
    drift: Value,
    PARTS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    channel, plain, products = _totals(partial, parts, channels, PARTS, WIDTH)
    inside, count = channel < channels, tl.load(counted)
    inverse = table_row(inverse_std, 0, channel, channels)
    tl.store(for_weight + channel, products * inverse, inside)
    tl.store(for_bias + channel, plain, inside)
    tl.store(drift + channel, plain / count, inside)
    tl.store(drift + channels + channel, products / count * inverse * inverse, inside)
