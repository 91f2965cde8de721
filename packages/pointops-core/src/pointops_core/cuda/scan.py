"""Exact nearest neighbours of any width and type: a few queries are compared with every point."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from .launch import INF, NO_POINT, Value, kernel, launch, length_of, root, squared_bound

TILE = 128
MAX_K = 4096  # a longer list does not fit in registers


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
    slots = max(2, triton.next_power_of_2(min(k, points)))
    group = min(16, max(1, 2048 // slots))
    outputs = index.fill_(-1), distance.fill_(float("inf"))
    launch(
        _scan,
        batch * triton.cdiv(queries, group),
        *(query.mT, pos.mT, query_lengths, lengths, *outputs, radius, queries, points),
        *(k, min(k, points), width, group, slots, TILE),
        enable_fp_fusion=False,  # round as the other backends do
    )


@triton.jit
def _merge(
    squares: Value, found: Value, ranks: Value, offered: Value, rows: Value, k: Value
) -> Any:
    """Take the `offered` points (GROUP, TILE) that belong in the lists, nearest first.

    Entries never move: each slot knows its rank, and a newcomer replaces the one ranked last.
    """
    pending = 1
    while pending > 0:
        square = tl.min(offered, 1)[:, None]
        row = tl.min(tl.where(offered == square, rows, NO_POINT), 1)[:, None]
        ahead = (squares < square) | ((squares == square) & (found < row))
        rank = tl.sum((ahead & (ranks < k)).to(tl.int32), 1)[:, None]
        takes = (rank < k) & (square < INF)
        replaced = takes & (ranks == k - 1)
        squares, found = tl.where(replaced, square, squares), tl.where(replaced, row, found)
        ranks = tl.where(replaced, rank, ranks + (takes & (ranks >= rank)).to(tl.int32))
        offered = tl.where(rows == row, INF, offered)
        pending = tl.max(takes.to(tl.int32))
    return squares, found, ranks


@kernel
def _scan(
    query_axes: Value,
    axes: Value,
    query_lengths: Value,
    lengths: Value,
    index: Value,
    distance: Value,
    radius: tl.float64,
    queries: Value,
    points: Value,
    k: Value,
    kept: Value,
    WIDTH: tl.constexpr,
    GROUP: tl.constexpr,
    SLOTS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    groups = tl.cdiv(queries, GROUP)
    cloud = (tl.program_id(0) // groups).to(tl.int64)
    own = tl.program_id(0) % groups * GROUP + tl.arange(0, GROUP)[:, None]
    asked, length = (
        own < length_of(query_lengths, cloud, queries),
        length_of(lengths, cloud, points),
    )
    limit, bound = squared_bound(radius, axes.dtype.element_ty)
    squares = tl.zeros((GROUP, SLOTS), limit.dtype) + tl.where(asked, bound, -1)
    found = tl.full((GROUP, SLOTS), NO_POINT, tl.int32)
    ranks = tl.zeros((GROUP, SLOTS), tl.int32) + tl.arange(0, SLOTS)[None, :]
    for begin in range(0, length, TILE):
        rows, offered = begin + tl.arange(0, TILE)[None, :], tl.zeros((GROUP, TILE), limit.dtype)
        for axis in tl.range(WIDTH, loop_unroll_factor=4):
            x = tl.load(query_axes + (cloud * WIDTH + axis) * queries + own, asked, 0)
            offset = x - tl.load(axes + (cloud * WIDTH + axis) * points + rows, rows < length, INF)
            offered += offset * offset
        offered = tl.where(offered < INF, offered, INF)
        squares, found, ranks = _merge(squares, found, ranks, offered, rows, kept)
    apart = root(squares)
    hit = asked & (ranks < kept) & (found != NO_POINT) & (apart <= limit)
    out = (cloud * queries + own) * k + ranks
    tl.store(index + out, found, hit)
    tl.store(distance + out, apart, hit)
