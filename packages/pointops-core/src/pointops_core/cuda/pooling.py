"""Max pooling that lifts each offset as it reads it, so values stay in their own narrow type."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..layout import compute_dtype, slot_dtype
from .grouping import neighbor_of
from .launch import (
    INF,
    Value,
    block_of,
    kernel,
    launch,
    load_wide,
    parts_for,
    programs_for,
    tile_for,
    tile_of,
    wide_zeros,
)

ELEMENTS = 1024
MAX_PARTS = 2048


def pool_offsets(
    values: Tensor,
    pos: Tensor,
    query: Tensor | None,
    index: Tensor,
    weight: Tensor,
    maximum: bool,
    relative: bool,
    keep_slots: bool,
) -> tuple[Tensor, Tensor | None]:
    if not maximum or pos.shape[2] != 3 or not index.numel():
        return NotImplemented
    (batch, queries, k), (_, points, channels) = index.shape, values.shape
    out, tile = values.new_empty(batch, queries, channels), tile_for(channels, ELEMENTS)
    slot = torch.empty_like(out, dtype=slot_dtype(index)) if keep_slots else None
    inputs = values, pos, pos if query is None else query, index, weight, out, slot
    sizes = batch * queries, queries, points, channels, k
    programs = programs_for(batch * queries, channels, tile)
    launch(_pool, programs, *inputs, *sizes, relative, **tile)
    return out, slot


def pool_offsets_backward(
    grad: Tensor,
    pos: Tensor,
    query: Tensor | None,
    index: Tensor,
    slot: Tensor | None,
    relative: bool,
) -> tuple[Tensor, Tensor]:
    plain = slot is None or pos.shape[2] != 3 or not (pos.numel() and index.numel())
    if plain or torch.are_deterministic_algorithms_enabled():
        return NotImplemented
    (batch, queries, channels), points = grad.shape, pos.shape[1]
    tile = tile_for(channels, ELEMENTS)
    parts, programs = parts_for(batch * queries, channels, tile, MAX_PARTS)
    for_values = grad.new_zeros(batch, points, channels, dtype=compute_dtype(grad.dtype))
    partial = for_values.new_empty(parts, channels, 3)
    inputs = grad, pos, pos if query is None else query, index, slot, for_values, partial
    sizes = batch * queries, queries, points, channels, index.shape[2], parts
    launch(_unpool, programs, *inputs, *sizes, relative, **tile)
    return for_values, partial.sum(0)


@triton.jit
def _triple(table: Value, row: Value, mask: Value) -> Any:
    at = table + row * 3
    return load_wide(at, mask), load_wide(at + 1, mask), load_wide(at + 2, mask)


@kernel
def _pool(
    values: Value,
    pos: Value,
    query: Value,
    index: Value,
    weight: Value,
    out: Value,
    slot: Value,
    rows: Value,
    queries: Value,
    points: Value,
    channels: Value,
    k: Value,
    RELATIVE: tl.constexpr,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    row, channel, inside = tile_of(rows, channels, ROWS, WIDTH)
    best = wide_zeros(out, ROWS, WIDTH) - INF
    winner, seen = tl.zeros((ROWS, WIDTH), tl.int32), row < 0
    vx, vy, vz = _triple(weight, channel, channel < channels)
    vx, vy, vz = vx.to(best.dtype), vy.to(best.dtype), vz.to(best.dtype)
    qx, qy, qz = _triple(query, row, row < rows)
    for rank in tl.range(k, loop_unroll_factor=4):
        source, real = neighbor_of(index, row, rank, row < rows, queries, points, k)
        x, y, z = _triple(pos, source, real)
        value = tl.load(values + source * channels + channel, real & inside, -INF).to(best.dtype)
        value += vx * (x - qx).to(best.dtype)
        value += vy * (y - qy).to(best.dtype)
        value += vz * (z - qz).to(best.dtype)
        if slot is not None:
            winner = tl.where(value > best, rank, winner)
        best, seen = tl.maximum(best, value, propagate_nan=tl.PropagateNan.ALL), seen | real
    at = row * channels + channel
    if RELATIVE:
        best -= load_wide(values + at, inside)
    tl.store(out + at, tl.where(seen, best, 0), inside)
    if slot is not None:
        tl.store(slot + at, winner, inside)


@kernel
def _unpool(
    grad: Value,
    pos: Value,
    query: Value,
    index: Value,
    slot: Value,
    for_values: Value,
    partial: Value,
    rows: Value,
    queries: Value,
    points: Value,
    channels: Value,
    k: Value,
    parts: Value,
    RELATIVE: tl.constexpr,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """Adds each gradient at its winner, and sums its products with the winner's offset."""
    own, channel, _ = tile_of(rows, channels, ROWS, WIDTH)
    along_x = wide_zeros(for_values, ROWS, WIDTH)
    along_y, along_z = along_x, along_x
    for turn in range(tl.cdiv(rows, parts * ROWS)):
        row = own + turn * tl.cast(parts, tl.int64) * ROWS
        at, inside = row * channels + channel, (row < rows) & (channel < channels)
        rank = tl.load(slot + at, inside, 0).to(tl.int32)
        target, real = neighbor_of(index, row, rank, inside, queries, points, k)
        share = load_wide(grad + at, real)
        tl.atomic_add(for_values + target * channels + channel, share, real, sem="relaxed")
        if RELATIVE:
            tl.atomic_add(for_values + at, -share, real, sem="relaxed")
        x, y, z = _triple(pos, target, real)
        qx, qy, qz = _triple(query, row, row < rows)
        along_x += share * (x - qx).to(share.dtype)
        along_y += share * (y - qy).to(share.dtype)
        along_z += share * (z - qz).to(share.dtype)
    partial += (block_of(channels, WIDTH) * channels + channel) * 3
    tl.store(partial, tl.sum(along_x, 0)[None, :], channel < channels)
    tl.store(partial + 1, tl.sum(along_y, 0)[None, :], channel < channels)
    tl.store(partial + 2, tl.sum(along_z, 0)[None, :], channel < channels)
