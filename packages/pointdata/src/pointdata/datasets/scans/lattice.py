"""The nested grids on which a scan is stored.

Coordinates become whole `steps` from the scan's own corner. All later work is on these integers,
so a scan that is moved, or given in other units, meets the very same arithmetic. Steps make up
cells, which keep one point each. Cells make up squares, one for each tile that a network sees, and
squares make up the buckets in which points are sorted on disk.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pointdata.datasets.scans.compute import kernel

Key = tuple[int, int]

STEPS_PER_CELL = 48
SQUARES_PER_BUCKET = 4  # along a side, as are the next two
PATCHES_PER_SQUARE = 4
PIXELS_PER_SQUARE = 24
MAX_HEIGHT = 2**30  # in steps

# Files round coordinates to decimals. An irrational offset keeps those off the steps' edges, where
# the last bit of a float would decide the side.
_OFFSET = (3 - 5**0.5) / 2
_MAX_BUCKET = 2**30


@dataclass(frozen=True)
class Lattice:
    grid: float  # a cell's side, in the run's units
    cells: int  # along a square's side; a multiple of PATCHES_PER_SQUARE

    @property
    def step(self) -> float:
        return self.grid / STEPS_PER_CELL

    @property
    def square(self) -> int:
        """A square's side in steps, as are `bucket`, `patch` and `pixel`."""
        return self.cells * STEPS_PER_CELL

    @property
    def bucket(self) -> int:
        return self.square * SQUARES_PER_BUCKET

    @property
    def patch(self) -> int:
        return self.square // PATCHES_PER_SQUARE

    @property
    def pixel(self) -> int:
        return self.square // PIXELS_PER_SQUARE

    def locate(
        self, pos: np.ndarray, origin: np.ndarray, units: np.ndarray, steps: np.ndarray
    ) -> np.ndarray:
        """The points' buckets, (2, N). Fills (N, 3) `steps`, whose x and y count from the bucket's
        corner. Absurdly distant points are drawn in to the lattice's edge."""
        buckets = np.empty((2, len(pos)), np.int64)
        _locate(pos, origin, units / self.step, self.bucket, steps, buckets)
        return buckets

    def coordinate(self, steps: int, origin: float, unit: float) -> float:
        """Where the step numbered `steps` begins, in a scan's own coordinates."""
        return origin + (steps - _OFFSET) * self.step / unit


def around(key: Key) -> Iterator[Key]:
    """`key` and its eight neighbours, in sorted order."""
    return ((key[0] + i, key[1] + j) for i, j in itertools.product((-1, 0, 1), repeat=2))


def group(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, dict[Key, tuple[int, int]]]:
    """An order that brings equal (x, y) together, and each pair's (start, count) in it."""
    if not len(x):
        return np.empty(0, np.int64), {}
    low_x, low_y = int(x.min()), int(y.min())
    span = int(y.max()) - low_y + 1
    if (pairs := (int(x.max()) - low_x + 1) * span) <= 2**16:
        order, starts = np.empty(len(x), np.int64), np.zeros(pairs + 1, np.int64)
        _counting_sort(x, y, low_x, low_y, span, order, starts)
        starts = starts[:-1][starts[:-1] < starts[1:]]
    else:
        order = np.lexsort((y, x))
        starts = np.flatnonzero(np.r_[True, (np.diff(x[order]) != 0) | (np.diff(y[order]) != 0)])
    keys = zip(x[order[starts]].tolist(), y[order[starts]].tolist(), strict=True)
    runs = zip(starts.tolist(), np.diff(starts, append=len(x)).tolist(), strict=True)
    return order, dict(zip(keys, runs, strict=True))


@kernel("f8[:, :], f8[:], f8[:], i8", "i4[:, :], i8[:, ::1]")
def _locate(
    pos: np.ndarray,
    origin: np.ndarray,
    scale: np.ndarray,
    side: int,
    steps: np.ndarray,
    buckets: np.ndarray,
) -> None:
    for i in range(len(pos)):
        for axis in range(3):
            limit = float(_MAX_BUCKET * side if axis < 2 else MAX_HEIGHT - 1)
            exact = (pos[i, axis] - origin[axis]) * scale[axis] + _OFFSET
            step = int(min(max(np.floor(exact), -limit), limit))
            if axis < 2:
                buckets[axis, i], step = divmod(step, side)
            steps[i, axis] = step


@kernel("i8[:], i8[:], i8, i8, i8", "i8[::1], i8[::1]")
def _counting_sort(
    x: np.ndarray,
    y: np.ndarray,
    low_x: int,
    low_y: int,
    span: int,
    order: np.ndarray,
    starts: np.ndarray,
) -> None:
    for i in range(len(x)):
        starts[(x[i] - low_x) * span + y[i] - low_y] += 1
    for pair in range(1, len(starts)):
        starts[pair] += starts[pair - 1]
    for i in range(len(x) - 1, -1, -1):
        pair = (x[i] - low_x) * span + y[i] - low_y
        starts[pair] -= 1
        order[starts[pair]] = i
