"""Gathers that reduce as they read, and the scatters that are their gradients."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .. import reference
from .launch import Value, kernel, launch, load_wide, programs_for, tile_for, tile_of, wide_zeros


def _run(program: Any, index: Tensor, dense: Tensor, *tensors: Tensor | None) -> None:
    """Launch over the queries of `index` (B, M, K) and the channels of `dense` (B, N, C)."""
    (batch, queries, k), (_, points, channels) = index.shape, dense.shape
    tile, sizes = tile_for(channels, 1024), (batch * queries, queries, points, channels)
    programs = programs_for(batch * queries, channels, tile)
    launch(program, programs, index, dense, *tensors, *sizes, k, **tile)


def gather_max(
    values: Tensor,
    index: Tensor,
    center: Tensor | None,
    keep_slots: bool,
    out: Tensor,
    slot: Tensor,
) -> None:
    _run(_gather_max, index, values, center, out, slot if keep_slots else None)


def gather_sum(values: Tensor, index: Tensor, weights: Tensor | None, out: Tensor) -> None:
    _run(_gather_sum, index, values, weights, out)


# Atomic additions land in any order. In deterministic mode, torch's own scatter sorts them.
def scatter_max(grad: Tensor, index: Tensor, slot: Tensor, points: int, out: Tensor) -> None:
    if torch.are_deterministic_algorithms_enabled():
        reference.scatter_max(grad, index, slot, points, out)
    else:
        _run(_scatter_max, index, out.zero_(), grad, slot)


def scatter_sum(
    grad: Tensor, index: Tensor, weights: Tensor | None, points: int, out: Tensor
) -> None:
    if torch.are_deterministic_algorithms_enabled():
        reference.scatter_sum(grad, index, weights, points, out)
    else:
        _run(_scatter_sum, index, out.zero_(), grad, weights)


@triton.jit
def neighbor_of(
    index: Value,
    row: Value,
    rank: Value,
    mask: Value,
    queries: Value,
    points: Value,
    k: Value,
) -> Any:
    """The flat row of each query's `rank`-th neighbour, and whether there is one."""
    neighbor = tl.load(index + row * k + rank, mask, -1)
    return row // queries * points + neighbor, (neighbor >= 0) & (neighbor < points)


@kernel
def _gather_max(
    index: Value,
    values: Value,
    center: Value,
    out: Value,
    slot: Value,
    rows: Value,
    queries: Value,
    points: Value,
    channels: Value,
    k: Value,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    row, channel, inside = tile_of(rows, channels, ROWS, WIDTH)
    at = row * channels + channel
    best = wide_zeros(out, ROWS, WIDTH)
    winner = tl.full((ROWS, WIDTH), -1, tl.int32)
    for rank in tl.range(k, loop_unroll_factor=4):
        source, real = neighbor_of(index, row, rank, row < rows, queries, points, k)
        value = load_wide(values + source * channels + channel, real & inside)
        wins = real & ((winner < 0) | (value > best) | (value != value))
        best, winner = tl.where(wins, value, best), tl.where(wins, rank, winner)
    if center is not None:
        best -= load_wide(center + at, inside & (winner >= 0))
    tl.store(out + at, best, inside)
    if slot is not None:
        tl.store(slot + at, tl.maximum(winner, 0), inside)


@kernel
def _scatter_max(
    index: Value,
    out: Value,
    grad: Value,
    slot: Value,
    rows: Value,
    queries: Value,
    points: Value,
    channels: Value,
    k: Value,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    row, channel, inside = tile_of(rows, channels, ROWS, WIDTH)
    rank = tl.load(slot + row * channels + channel, inside, 0).to(tl.int32)
    target, real = neighbor_of(index, row, rank, inside & (rank < k), queries, points, k)
    share = load_wide(grad + row * channels + channel, real)
    tl.atomic_add(out + target * channels + channel, share, real, sem="relaxed")


@kernel
def _gather_sum(
    index: Value,
    values: Value,
    weights: Value,
    out: Value,
    rows: Value,
    queries: Value,
    points: Value,
    channels: Value,
    k: Value,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    row, channel, inside = tile_of(rows, channels, ROWS, WIDTH)
    total = wide_zeros(out, ROWS, WIDTH)
    for rank in tl.range(k, loop_unroll_factor=4):
        source, real = neighbor_of(index, row, rank, row < rows, queries, points, k)
        value = load_wide(values + source * channels + channel, real & inside)
        if weights is not None:
            value *= tl.load(weights + row * k + rank, real, 0)
        total += value
    tl.store(out + row * channels + channel, total, inside)


@kernel
def _scatter_sum(
    index: Value,
    out: Value,
    grad: Value,
    weights: Value,
    rows: Value,
    queries: Value,
    points: Value,
    channels: Value,
    k: Value,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    row, channel, inside = tile_of(rows, channels, ROWS, WIDTH)
    upstream = load_wide(grad + row * channels + channel, inside)
    for rank in tl.range(k, loop_unroll_factor=4):
        target, real = neighbor_of(index, row, rank, row < rows, queries, points, k)
        share = upstream
        if weights is not None:
            share *= tl.load(weights + row * k + rank, real, 0)
        tl.atomic_add(out + target * channels + channel, share, real & inside, sem="relaxed")
