"""Farthest point sampling, one program for each cloud.

A small cloud stays in registers. A large one is cut into tiles, and each pick visits only those
that it can affect.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .launch import INF, NO_POINT, Value, kernel, launch, length_of
from .tiles import build_tiles

IN_REGISTERS = 8192
POINTS_PER_WARP = 512
MAX_TILES = 4096
CHUNK = 512


def farthest_point_sample(
    pos: Tensor, count: int, lengths: Tensor | None, start: Tensor, out: Tensor
) -> None:
    batch, points, _ = pos.shape
    block = max(32, triton.next_power_of_2(points))
    if lengths is not None or count > points:
        out.fill_(-1)
    exact: dict[str, Any] = {"enable_fp_fusion": False}  # round as the other backends do
    if points <= IN_REGISTERS:
        warps = min(max(block // POINTS_PER_WARP, 1), 16)
        args = pos, lengths, start, out, points, count
        launch(_sample_small, batch, *args, BLOCK=block, num_warps=warps, **exact)
        return
    size = max(CHUNK, block // MAX_TILES)
    tiles = build_tiles(pos, lengths, size)
    nearest = torch.full_like(tiles.rows, torch.inf, dtype=pos.dtype)
    inputs = pos, *tiles, lengths, start, nearest, out, points, count, size
    launch(_sample_tiled, batch, *inputs, TILES=block // size, CHUNK=CHUNK, num_warps=8, **exact)


@triton.jit
def _beginning(lengths: Value, start: Value, cloud: Value, points: Value) -> Any:
    """The cloud's length, and its first pick."""
    length = length_of(lengths, cloud, points)
    period = tl.maximum(length, 1)
    return length, ((tl.load(start + cloud) % period + period) % period).to(tl.int32)


@triton.jit
def _point(pos: Value, row: Value, length: Value) -> Any:
    at, real = pos + row.to(tl.int64) * 3, row < length
    return tl.load(at, real, 0), tl.load(at + 1, real, 0), tl.load(at + 2, real, 0)


@triton.jit
def _squared(dx: Value, dy: Value, dz: Value) -> Any:
    return dx * dx + dy * dy + dz * dz


@triton.jit
def _largest(values: Value, rows: Value) -> Any:
    """The largest value, and the lowest row that has it."""
    keys = values
    if values.dtype == tl.float32:  # the same order, and a warp compares integers in one step
        keys = values.to(tl.int32, bitcast=True)
    largest = tl.max(keys, 0)
    row = tl.min(tl.where(keys == largest, rows, NO_POINT), 0)
    return largest.to(values.dtype, bitcast=True), row


@kernel
def _sample_small(
    pos: Value,
    lengths: Value,
    start: Value,
    out: Value,
    points: Value,
    count: Value,
    BLOCK: tl.constexpr,
) -> None:
    cloud = tl.program_id(0).to(tl.int64)
    pos += cloud * points * 3
    length, row = _beginning(lengths, start, cloud, points)
    rows = tl.arange(0, BLOCK)
    xs, ys, zs = _point(pos, rows, length)
    nearest = tl.where(rows < length, INF, -1).to(xs.dtype)
    pick = 0
    while pick < tl.minimum(length, count):
        tl.store(out + cloud * count + pick, row)
        x, y, z = _point(pos, row, length)
        nearest = tl.where(rows == row, -1, tl.minimum(nearest, _squared(xs - x, ys - y, zs - z)))
        row = tl.minimum(_largest(nearest, rows)[1], length - 1)
        pick += 1


@triton.jit
def _gap(x: Value, boxes: Value, axis: Value, TILES: tl.constexpr) -> Any:
    corner = boxes + axis * TILES + tl.arange(0, TILES)
    return x - tl.minimum(tl.maximum(x, tl.load(corner)), tl.load(corner + 3 * TILES))


@kernel
def _sample_tiled(
    pos: Value,
    tiled: Value,
    tiled_rows: Value,
    boxes: Value,
    lengths: Value,
    start: Value,
    nearest: Value,
    out: Value,
    points: Value,
    count: Value,
    size: Value,
    TILES: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    """`reach` and `farthest` hold each tile's largest distance to the picks, and its row."""
    cloud = tl.program_id(0).to(tl.int64)
    slots = tl.full((), TILES, tl.int64) * size
    pos += cloud * points * 3
    tiled += cloud * slots * 3
    tiled_rows += cloud * slots
    nearest += cloud * slots
    boxes += cloud * 6 * TILES
    length, row = _beginning(lengths, start, cloud, points)
    tiles = tl.arange(0, TILES)
    reach = tl.where(tiles.to(tl.int64) * size < length, INF, -1).to(pos.dtype.element_ty)
    farthest = tl.full((TILES,), NO_POINT, tl.int32)
    pick = 0
    while pick < tl.minimum(length, count):
        tl.store(out + cloud * count + pick, row)
        x, y, z = _point(pos, row, length)
        gap = _squared(_gap(x, boxes, 0, TILES), _gap(y, boxes, 1, TILES), _gap(z, boxes, 2, TILES))
        waiting = tl.where((gap < reach) | (reach == INF) | (farthest == row), tiles, TILES)
        tile = tl.min(waiting, 0)
        while tile < TILES:
            best, best_row = tl.full((CHUNK,), -1, x.dtype), tl.full((CHUNK,), NO_POINT, tl.int32)
            begin = 0
            while begin < size:
                at = tile.to(tl.int64) * size + begin + tl.arange(0, CHUNK)
                own = tl.load(tiled_rows + at)
                dx, dy = tl.load(tiled + at) - x, tl.load(tiled + slots + at) - y
                squared = _squared(dx, dy, tl.load(tiled + 2 * slots + at) - z)
                known = tl.minimum(tl.load(nearest + at), squared)
                known = tl.where((own == row) | (own == NO_POINT), -1, known)
                tl.store(nearest + at, known)
                wins = (known > best) | ((known == best) & (own < best_row))
                best, best_row = tl.where(wins, known, best), tl.where(wins, own, best_row)
                begin += CHUNK
            largest, largest_row = _largest(best, best_row)
            reach = tl.where(tiles == tile, largest, reach)
            farthest = tl.where(tiles == tile, largest_row, farthest)
            waiting = tl.where(tiles == tile, TILES, waiting)
            tile = tl.min(waiting, 0)
        tl.debug_barrier()  # the next pick reads what this one stored
        row = tl.minimum(_largest(reach, farthest)[1], length - 1)
        pick += 1
