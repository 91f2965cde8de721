"""Exact nearest neighbours in a small cloud, with no index and no sort of it.

A program holds one query's squared distances to every point in registers. It bisects for the bound
that exactly k of them meet, and ranks only those. Squares are compared as the integers that have
their bits, which keeps their order.
"""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from .launch import INF, NO_POINT, Value, kernel, launch, squared_bound

MAX_POINTS = 8192
MAX_K = 128
POINTS_PER_WARP = 2048
MAX_ROWS = 16  # the chosen rows of a column are the bits of one integer


def knn(
    query: Tensor,
    pos: Tensor,
    k: int,
    radius: float,
    lengths: Tensor | None,
    query_lengths: Tensor | None,
    index: Tensor,
    distance: Tensor,
) -> None:
    (batch, points, width), queries = pos.shape, query.shape[1]
    slots = max(4, triton.next_power_of_2(k))
    block = max(triton.next_power_of_2(points), 2 * slots, 128)
    columns = max(block // MAX_ROWS, 2 * slots, 128)
    axes = pos.new_empty(batch, width, block)
    launch(_transpose, batch * block // 128, pos, lengths, axes, points, block, width, 128)
    warps = max(block // POINTS_PER_WARP, slots // 32 if slots > 64 else 1)
    launch(
        _select,
        batch * queries,
        *(query, axes, query_lengths, index, distance, radius, queries, k),
        *(width, block // columns, columns, slots),
        num_warps=warps,
        enable_fp_fusion=False,  # round as the other backends do
    )


@kernel
def _transpose(
    pos: Value,
    lengths: Value,
    axes: Value,
    points: Value,
    block: Value,
    WIDTH: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    """(B, N, D) to (B, D, block), with padding infinitely far away."""
    first = tl.program_id(0).to(tl.int64) * CHUNK
    cloud, row = first // block, first % block + tl.arange(0, CHUNK)
    real = row < points
    if lengths is not None:
        real &= row < tl.load(lengths + cloud)
    for axis in tl.static_range(WIDTH):
        x = tl.load(pos + (cloud * points + row) * WIDTH + axis, real, INF)
        tl.store(axes + (cloud * WIDTH + axis) * block + row, x)


@triton.jit
def _keys(query: Value, axes: Value, BLOCK: tl.constexpr, WIDTH: tl.constexpr) -> Any:
    offset = tl.load(query) - tl.load(axes)
    squares = offset * offset
    for axis in tl.static_range(1, WIDTH):
        offset = tl.load(query + axis) - tl.load(axes + axis * BLOCK)
        squares += offset * offset
    return squares.to(tl.int32, bitcast=True)


@triton.jit
def _above(keys: Value, high: Value) -> Any:
    """-1 where a key is above `high`, else 0. A GPU adds these up faster than booleans."""
    return (high - keys) >> 31


@triton.jit
def _count(keys: Value, high: Value) -> Any:
    """How many of `keys` (rows, columns) are at most `high`."""
    return keys.numel + tl.sum(tl.sum(_above(keys, high), 0), 0)


@triton.jit
def _tightened(keys: Value, high: Value, k: Value, STEP: tl.constexpr) -> Any:
    """Lower `high` until k of the `keys` are at most it, or ties keep more; and how many are.

    Steps down begin at STEP and double, since the answer is mostly close.
    """
    low, step, count = tl.full((), -1, tl.int32), tl.full((), STEP, tl.int32), _count(keys, high)
    while (count > k) & (high - low > 1):
        middle = high - tl.minimum(step, (high - low) >> 1)
        below = _count(keys, middle)
        low = tl.where(below < k, middle, low)
        high, count = tl.where(below < k, high, middle), tl.where(below < k, count, below)
        step = tl.minimum(step * 2, 1 << 29)
    return high, count


@kernel
def _select(
    query: Value,
    axes: Value,
    query_lengths: Value,
    index: Value,
    distance: Value,
    radius: tl.float64,
    queries: Value,
    k: Value,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    SLOTS: tl.constexpr,
) -> None:
    own = tl.program_id(0).to(tl.int64)
    cloud, number = own // queries, own % queries
    axes += cloud * WIDTH * ROWS * COLUMNS
    row, column, slot = tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS), tl.arange(0, SLOTS)
    points = row * COLUMNS + column[None, :]
    limit, bound = squared_bound(radius, tl.float32)
    high = bound.to(tl.int32, bitcast=True)
    if query_lengths is not None:
        high = tl.where(number < tl.load(query_lengths + cloud), high, -1)
    keys = _keys(query + own * WIDTH, axes + points, ROWS * COLUMNS, WIDTH)

    # A bound that k columns meet is cheap to find, and few more than k points meet it.
    least = tl.min(keys, 0)[None, :]
    if _count(least, high) >= k:
        high = tl.max(tl.max(tl.where(least <= high, least, -1), 0), 0)
        high = _tightened(least, high, k, 1 << 24)[0]
    high, count = _tightened(keys, high, k, 1 << 20)
    if count > k:  # ties go to the lower index
        keys = tl.where(keys < high, -1, tl.where(keys == high, points, NO_POINT))
        high, count = _tightened(keys, tl.full((), ROWS * COLUMNS, tl.int32), k, 1 << 29)

    # The query's own output holds the chosen points until they are ranked.
    above = _above(keys, high)
    bits, counts = tl.sum(~above & 1 << row, 0), ROWS + tl.sum(above, 0)
    place = tl.cumsum(counts, 0) - counts
    while tl.max(bits, 0) > 0:
        lowest = bits & -bits
        exponent = (lowest.to(tl.float32).to(tl.int32, bitcast=True) >> 23) - 127
        tl.store(index + own * k + place, exponent * COLUMNS + column, (bits != 0) & (place < k))
        bits, place = bits ^ lowest, place + 1
    tl.debug_barrier()
    taken = slot < tl.minimum(tl.sum(counts, 0), k)
    found = tl.load(index + own * k + slot, taken, 0).to(tl.int32)
    key = _keys(query + own * WIDTH, axes + found, ROWS * COLUMNS, WIDTH)
    order = tl.where(taken, key, NO_POINT).to(tl.int64) << 32 | tl.where(taken, found, slot)
    rank = tl.sum((order[:, None] < order[None, :]).to(tl.int32), 0)
    length = tl.sqrt_rn(key.to(tl.float32, bitcast=True))
    hit = taken & (length <= limit)
    tl.debug_barrier()
    tl.store(index + own * k + rank, tl.where(hit, found, -1), slot < k)
    tl.store(distance + own * k + rank, tl.where(hit, length, INF), slot < k)
