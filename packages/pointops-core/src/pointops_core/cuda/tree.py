"""Exact nearest neighbours in a large cloud of few dimensions, through a k-d tree.

A warp walks the tree for 32 queries that lie close together, so it never diverges. Each thread
keeps its own query's sorted list in registers, as a tuple. A longer list takes several walks.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .launch import INF, NO_POINT, Value, kernel, launch, root, squared_bound
from .tiles import Tiles, build_tiles

LANES = 32
LEAF = 32
MAX_SLOTS = 32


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
    leaves = build_tiles(pos, lengths, LEAF)
    same = query.is_set_to(pos) and lengths is query_lengths and LEAF == LANES
    groups = leaves if same else build_tiles(query, query_lengths, LANES)
    outputs = index.fill_(-1), distance.fill_(torch.inf)
    sizes = query.shape[1], groups.rows.shape[1], leaves.boxes.shape[3].bit_length() - 1, k
    launch(
        _walk,
        groups.rows.numel() // LANES,
        *(*groups[:2], *leaves[:2], *_nodes(leaves), *outputs, radius, *sizes),
        *(pos.shape[2], min(k, MAX_SLOTS), LANES, LEAF),
        num_warps=1,
        enable_fp_fusion=False,  # round as the other backends do
    )


def _nodes(leaves: Tiles) -> tuple[Tensor, Tensor]:
    """Each node's lowest and negated highest corner (B, 2T, 2D), and its lowest row (B, 2T).

    The root is node 1, and the children of node n are 2n and 2n + 1.
    """
    low, high = leaves.boxes.unbind(1)

    def heap(level: Tensor) -> Tensor:
        levels = [level]
        while level.shape[1] > 1:
            levels.append(level := level.unflatten(1, (-1, 2)).amin(2))
        return torch.cat([level, *reversed(levels)], 1)

    return heap(torch.cat([low, -high], 1).mT), heap(leaves.rows.unflatten(1, (-1, LEAF)).amin(2))


@triton.jit
def _gap(at: Value, box: Value, WIDTH: tl.constexpr) -> Any:
    """The squared distance from each query to a node's box."""
    total = tl.zeros_like(at[0])
    for axis in tl.static_range(WIDTH):
        below, above = tl.load(box + axis) - at[axis], at[axis] + tl.load(box + WIDTH + axis)
        gap = tl.maximum(tl.maximum(below, above), 0)
        total += gap * gap
    return total


@triton.jit
def _before(square: Value, row: Value, other_square: Value, other_row: Value) -> Any:
    return (square < other_square) | ((square == other_square) & (row < other_row))


@triton.jit
def _any(flags: Value) -> Any:
    return tl.max(flags.to(tl.int32), 0) > 0


@triton.jit
def _repeated(value: Value, SLOTS: tl.constexpr) -> Any:
    values: Value = ()
    for _ in tl.static_range(SLOTS):
        values = values + (value,)  # noqa: RUF005 (Triton cannot unpack)
    return values


@triton.jit
def _inserted(squares: Value, found: Value, square: Value, row: Value, SLOTS: tl.constexpr) -> Any:
    """The sorted lists with one more point, less their last."""
    new_squares: Value = ()
    new_found: Value = ()
    moved, moved_row = square, row
    for slot in tl.static_range(SLOTS):
        shifts = _before(square, row, squares[slot], found[slot])
        new_squares = new_squares + (tl.where(shifts, moved, squares[slot]),)  # noqa: RUF005
        new_found = new_found + (tl.where(shifts, moved_row, found[slot]),)  # noqa: RUF005
        moved, moved_row = (
            tl.where(shifts, squares[slot], square),
            tl.where(shifts, found[slot], row),
        )
    return new_squares, new_found


@kernel
def _walk(
    grouped: Value,
    group_rows: Value,
    leaves: Value,
    leaf_rows: Value,
    boxes: Value,
    first_rows: Value,
    index: Value,
    distance: Value,
    radius: tl.float64,
    queries: Value,
    padded: Value,
    depth: Value,
    k: Value,
    WIDTH: tl.constexpr,
    SLOTS: tl.constexpr,
    LANES: tl.constexpr,
    LEAF: tl.constexpr,
) -> None:
    first, lane = tl.program_id(0).to(tl.int64) * LANES, tl.arange(0, LANES)
    cloud, count = first // padded, 1 << depth
    stride = count.to(tl.int64) * LEAF
    leaves += cloud * WIDTH * stride
    leaf_rows += cloud * stride
    boxes += cloud * count * 4 * WIDTH
    first_rows += cloud * count * 2
    own = tl.load(group_rows + first + lane)
    at: Value = ()
    for axis in tl.static_range(WIDTH):
        x = tl.load(grouped + (cloud * WIDTH + axis) * padded + first % padded + lane)
        at = at + (x,)  # noqa: RUF005
    limit, bound = squared_bound(radius, at[0].dtype)

    home = tl.full((), 1, tl.int32)
    for _ in range(depth):
        left = boxes + home.to(tl.int64) * 4 * WIDTH
        nearer = _gap(at, left + 2 * WIDTH, WIDTH) < _gap(at, left, WIDTH)
        votes = tl.where(own == NO_POINT, 0, tl.where(nearer, 1, -1))
        home = 2 * home + (tl.sum(votes, 0) > 0).to(tl.int32)

    out = (cloud * queries + own) * k
    last, last_row = tl.full((LANES,), -1, bound.dtype), own
    ranked, open_ = tl.zeros_like(own), own != NO_POINT
    while _any(open_):
        squares = _repeated(tl.where(open_, bound, -1), SLOTS)
        found = _repeated(tl.full((LANES,), NO_POINT, tl.int32), SLOTS)
        # Leaves come in the order home ^ step: the group's own, its sibling, their cousins...
        # So a step that is a multiple of `span` begins a subtree of that many leaves.
        step, span = 0, 1
        while step < count:
            node = ((home ^ step) // span).to(tl.int64)
            gap, first_row = _gap(at, boxes + node * 2 * WIDTH, WIDTH), tl.load(first_rows + node)
            useful = _any(_before(gap, first_row, squares[SLOTS - 1], found[SLOTS - 1]))
            if useful & (span > 1):
                span >>= 1
            else:
                for number in range(tl.where(useful, LEAF, 0)):
                    point = (node - count) * LEAF + number
                    square = tl.zeros_like(last)
                    row = tl.load(leaf_rows + point).broadcast_to(LANES)
                    for axis in tl.static_range(WIDTH):
                        offset = at[axis] - tl.load(leaves + axis * stride + point)
                        square += offset * offset
                    takes = _before(square, row, squares[SLOTS - 1], found[SLOTS - 1])
                    takes &= _before(last, last_row, square, row) & (row != NO_POINT)
                    if _any(takes):
                        square = tl.where(takes, square, INF)
                        squares, found = _inserted(squares, found, square, row, SLOTS)
                step += span
                span = step & -step
        for slot in tl.static_range(SLOTS):
            length = root(squares[slot])
            open_ &= (found[slot] != NO_POINT) & (length <= limit)
            tl.store(index + out + ranked, found[slot], open_)
            tl.store(distance + out + ranked, length, open_)
            ranked += 1
            open_ &= ranked < k
        last, last_row = squares[SLOTS - 1], found[SLOTS - 1]
