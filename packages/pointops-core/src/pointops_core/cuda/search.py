"""Exact nearest neighbours. A program takes a few queries that lie close together, and visits tiles
of points nearest first until none can improve a list."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .. import reference
from . import selection
from .launch import INF, NO_POINT, Value, launch
from .tiles import build_tiles

SCAN_ALL = 8192  # up to this many points, sorting them costs more than it saves
MAX_INDEXED_WIDTH = 8  # boxes prune little in wider spaces
TILE = 128
MAX_BOXES = 256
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
    (batch, points, width), kept = pos.shape, min(k, pos.shape[1])
    if kept > MAX_K:
        return reference.knn(query, pos, k, radius, lengths, query_lengths, index, distance)
    if selection.suits(pos, k):
        return selection.knn(query, pos, k, radius, lengths, query_lengths, index, distance)
    slots = max(2, triton.next_power_of_2(kept))
    group = min(16, max(1, 2048 // slots))
    indexed = points > SCAN_ALL and width <= MAX_INDEXED_WIDTH
    same = query.is_set_to(pos) and lengths is query_lengths
    tiles = build_tiles(pos, lengths, TILE, (group if same else TILE) if indexed else None)
    groups = tiles if same else build_tiles(query, query_lengths, group, group if indexed else None)
    index.fill_(-1)
    distance.fill_(torch.inf)
    padded, tile_count = groups.rows.shape[1], tiles.first_rows.shape[1]
    inputs = *groups[:2], *tiles, pos.new_full((1,), radius), index, distance
    launch(
        _search,
        batch * padded // group,
        *inputs,
        query.shape[1],
        padded,
        tile_count,
        k,
        kept,
        WIDTH=width,
        GROUP=group,
        SLOTS=slots,
        TILE=TILE,
        BOXES=min(MAX_BOXES, max(2, triton.next_power_of_2(tile_count))),
        enable_fp_fusion=False,
    )
    return None


@triton.jit
def _gaps(
    queries: Value,
    padded: Value,
    asked: Value,
    boxes: Value,
    tile: Value,
    tiles: Value,
    WIDTH: tl.constexpr,
) -> Any:
    """Squared distances from the box around the queries to the boxes of the tiles."""
    total = tl.zeros(tile.shape, boxes.dtype.element_ty)
    for axis in range(WIDTH):
        x = tl.load(queries + axis * padded)
        low, high = tl.min(tl.where(asked, x, INF), 0), tl.max(tl.where(asked, x, -INF), 0)
        above = tl.load(boxes + axis * tiles + tile, tile < tiles, INF) - high
        below = low - tl.load(boxes + (WIDTH + axis) * tiles + tile, tile < tiles, -INF)
        gap = tl.maximum(tl.maximum(above, below), 0)
        total += gap * gap
    return total


@triton.jit
def _first(values: Value, rows: Value, axis: tl.constexpr) -> Any:
    """The smallest value along an axis, and the lowest row that has it."""
    least = tl.min(values, axis)
    return least, tl.min(tl.where(values == tl.expand_dims(least, axis), rows, NO_POINT), axis)


@triton.jit
def _merge(
    squares: Value, found: Value, ranks: Value, offered: Value, rows: Value, k: Value
) -> Any:
    """Take the `offered` points (GROUP, TILE) that belong in the lists, nearest first.

    Entries never move: each slot knows its rank, and a newcomer replaces the one ranked last.
    """
    pending = 1
    while pending > 0:
        square, row = _first(offered, rows[None, :], 1)
        square, row = square[:, None], row[:, None]
        ahead = (squares < square) | ((squares == square) & (found < row))
        rank = tl.sum((ahead & (ranks < k)).to(tl.int32), 1)[:, None]
        takes = (rank < k) & (square < INF)
        replaced = takes & (ranks == k - 1)
        squares, found = tl.where(replaced, square, squares), tl.where(replaced, row, found)
        ranks = tl.where(replaced, rank, ranks + (takes & (ranks >= rank)).to(tl.int32))
        offered = tl.where(rows[None, :] == row, INF, offered)
        pending = tl.max(takes.to(tl.int32))
    return squares, found, ranks


@triton.jit
def _search(
    queries: Value,
    query_rows: Value,
    points: Value,
    rows: Value,
    boxes: Value,
    first_rows: Value,
    radius: Value,
    index: Value,
    distance: Value,
    query_count: Value,
    padded: Value,
    tiles: Value,
    k: Value,
    kept: Value,
    WIDTH: tl.constexpr,
    GROUP: tl.constexpr,
    SLOTS: tl.constexpr,
    TILE: tl.constexpr,
    BOXES: tl.constexpr,
) -> None:
    padded, tiles = tl.cast(padded, tl.int64), tl.cast(tiles, tl.int64)
    first = tl.program_id(0).to(tl.int64) * GROUP
    cloud, lane = first // padded, tl.arange(0, GROUP)
    own = tl.load(query_rows + first + lane)
    asked = own != NO_POINT
    queries += cloud * WIDTH * padded + first % padded + lane
    points += cloud * WIDTH * tiles * TILE
    rows += cloud * tiles * TILE
    boxes += cloud * 2 * WIDTH * tiles
    first_rows += cloud * tiles
    limit = tl.load(radius)
    # Rounding must not lose a point on the ball's surface; the final test is on the distance.
    bound = tl.where(asked, limit * limit * 1.000001, -1)
    squares = tl.zeros((GROUP, SLOTS), limit.dtype) + bound[:, None]
    found = tl.full((GROUP, SLOTS), NO_POINT, tl.int32)
    ranks = tl.zeros((GROUP, SLOTS), tl.int32) + tl.arange(0, SLOTS)[None, :]

    # Boxes are read BOXES at a time, starting with the lot that holds the nearest.
    lots, box = tl.cdiv(tiles, BOXES).to(tl.int32), tl.arange(0, BOXES)
    home, home_gap, step = 0, tl.full((), INF, limit.dtype), 0
    while (step < lots) & (lots > 1):
        gap = tl.min(_gaps(queries, padded, asked, boxes, step * BOXES + box, tiles, WIDTH), 0)
        home, home_gap = tl.where(gap < home_gap, step, home), tl.minimum(gap, home_gap)
        step += 1
    step = tl.where(tl.max(asked.to(tl.int32), 0) > 0, 0, lots)
    while step < lots:
        tile = (home + step) % lots * BOXES + box
        gaps = _gaps(queries, padded, asked, boxes, tile, tiles, WIDTH)
        firsts = tl.load(first_rows + tile, tile < tiles, NO_POINT)
        searching = True
        while searching:
            last = (ranks == kept - 1) & asked[:, None]
            worst = tl.max(tl.where(last, squares, -1))
            worst_row = tl.max(tl.where(last & (squares == worst), found, -1))
            gap, first_row = _first(tl.where(firsts == NO_POINT, INF, gaps), firsts, 0)
            searching = (gap < worst) | ((gap == worst) & (first_row < worst_row))
            if searching:
                chosen = tl.max(tl.where(firsts == first_row, tile, 0), 0)
                firsts = tl.where(tile == chosen, NO_POINT, firsts)
                at = chosen.to(tl.int64) * TILE + tl.arange(0, TILE)
                offered = tl.zeros((GROUP, TILE), limit.dtype)
                for axis in range(WIDTH):
                    x = tl.load(queries + axis * padded)
                    offset = x[:, None] - tl.load(points + axis * tiles * TILE + at)[None, :]
                    offered += offset * offset
                candidates = tl.load(rows + at)
                usable = (candidates != NO_POINT)[None, :] & (offered < INF)
                offered = tl.where(usable, offered, INF)
                squares, found, ranks = _merge(squares, found, ranks, offered, candidates, kept)
        step += 1

    if squares.dtype == tl.float32:
        length = tl.sqrt_rn(tl.maximum(squares, 0))
    else:
        length = tl.sqrt(tl.maximum(squares, 0))
    hit = asked[:, None] & (ranks < kept) & (found != NO_POINT) & (length <= limit)
    out = (cloud * query_count + own[:, None]) * k + ranks
    tl.store(index + out, found, hit)
    tl.store(distance + out, length, hit)
