"""From a stream of points in any order to one point a cell, sorted by place, on disk.

Points are first dealt into buckets. Each bucket is then reduced by itself, so memory holds a few
chunks or a bucket, whatever the size of the scan. Only occupied buckets exist.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from pointdata.cloud import PointCloud
from pointdata.datasets.scans import ground, inputs
from pointdata.datasets.scans.compute import bits, halves, kernel, narrow, ordered_map
from pointdata.datasets.scans.lattice import (
    MAX_HEIGHT,
    PIXELS_PER_SQUARE,
    SQUARES_PER_BUCKET,
    STEPS_PER_CELL,
    Key,
    Lattice,
    around,
    group,
)
from pointdata.datasets.scans.records import Records
from pointdata.datasets.scans.scan import CHUNK, finite_rows
from pointdata.datasets.scans.survey import Survey

Run = tuple[int, int]  # the position of a first record, and a count
Floor = tuple[np.ndarray, np.ndarray]  # the occupied pixels of a bucket, and their lowest steps

_PIXELS = PIXELS_PER_SQUARE * SQUARES_PER_BUCKET
_HEIGHT_BITS = 26


def cell_type(names: Sequence[str]) -> np.dtype:
    """A point or a cell. x and y count steps from its bucket's corner; heights count cells."""
    return np.dtype(
        [
            ("pos", "<i4", (3,)),
            ("code", "<i4"),
            ("bounded", "<f2", (3 * len(inputs.bounded(names)),)),
            ("measures", "<f4", (len(inputs.measures(names)),)),
            ("heights", "<f2", (2 * (inputs.HEIGHT in names),)),
        ]
    )


@dataclass
class Cells:
    """The cells of a scan, square by square."""

    lattice: Lattice
    records: Records
    squares: dict[Key, Run] = field(default_factory=dict)

    def read(
        self, keys: Iterable[Key], origin: Key, step: float = 1.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """The cells of those squares that exist, and their (N, 3) offsets from square `origin`,
        in steps of length `step`."""
        keys = [key for key in keys if key in self.squares]
        runs = [self.squares[key] for key in keys]
        cells = self.records.read(*runs)
        squares = np.array(keys, np.int64).reshape(-1, 2)
        corners = (squares - squares % SQUARES_PER_BUCKET - origin) * self.lattice.square
        counts = np.array([count for _, count in runs], np.int64)
        offsets = np.empty((3, len(cells)))  # each axis is contiguous
        _offsets(cells["pos"], counts, corners, step, offsets)
        return cells, offsets.T


class Dealt(NamedTuple):
    """A chunk's finite points, sorted by bucket."""

    points: np.ndarray
    rows: np.ndarray  # of the chunk
    runs: dict[Key, Run]


class _Reduced(NamedTuple):
    cells: np.ndarray
    squares: list[int]  # where each square's cells start, and where the last end
    floor: Floor
    owners: list[np.ndarray]  # for each run of points, their cells


class Buckets:
    """Points dealt by place into `records`, where each chunk takes one stretch."""

    def __init__(
        self, lattice: Lattice, names: Sequence[str], origin: Sequence[float], records: Records
    ) -> None:
        """`origin` is in the units of the points to come."""
        self.lattice, self.names, self.records = lattice, names, records
        self.origin = np.array(origin, np.float64)
        self._runs: dict[Key, list[Run]] = defaultdict(list)

    def add(
        self, chunk: PointCloud, found: Survey, units: np.ndarray, label_field: str | None = None
    ) -> np.ndarray:
        """Store the chunk's finite points. Returns their rows, in the order stored."""
        return self.store(self.deal(chunk, found, units, label_field))

    def deal(
        self, chunk: PointCloud, found: Survey, units: np.ndarray, label_field: str | None = None
    ) -> Dealt:
        """The part of `add` that any thread may do."""
        finite = finite_rows(chunk.pos)
        chunk = chunk[finite]
        points = np.empty(len(chunk), self.records.dtype)
        order, runs = group(*self.lattice.locate(chunk.pos, self.origin, units, points["pos"]))
        points["code"] = -1 if label_field is None else chunk.labels(label_field)
        if found.las_labels and label_field is not None:
            points["code"][points["code"] == 0] = -1
        values = inputs.values(chunk, self.names, found.color_scale)
        bounded, points["measures"] = np.hsplit(values, [points["bounded"].shape[1]])
        narrow(bounded.astype(np.float64), bits(points["bounded"]))
        rows = order if isinstance(finite, slice) else np.flatnonzero(finite)[order]
        return Dealt(points.take(order), rows, runs)

    def store(self, dealt: Dealt) -> np.ndarray:
        """The rest of `add`."""
        first = self.records.append(dealt.points)
        for key, (start, count) in dealt.runs.items():
            self._runs[key].append((first + start, count))
        return dealt.rows

    def reduce(
        self,
        into: Records,
        assign: Callable[[int, np.ndarray], object] | None = None,
        progress: Callable[[int], object] = int,
        threads: int = 1,
    ) -> Cells:
        """Write the cells. `assign(start, cells)` learns the cell of each stored point from the
        position `start` on."""
        result, keys = Cells(self.lattice, into), sorted(self._runs)
        sizes = {key: sum(count for _, count in self._runs[key]) for key in keys}
        floors: dict[Key, Floor] = {}
        extents: dict[Key, Run] = {}
        reduced = ordered_map(self._means, keys, threads, sizes.__getitem__)
        for key, bucket in zip(keys, reduced, strict=True):
            first = into.append(bucket.cells)
            extents[key], floors[key] = (first, len(bucket.cells)), bucket.floor
            for number, (start, end) in enumerate(itertools.pairwise(bucket.squares)):
                if start < end:
                    i, j = divmod(number, SQUARES_PER_BUCKET)
                    square = key[0] * SQUARES_PER_BUCKET + i, key[1] * SQUARES_PER_BUCKET + j
                    result.squares[square] = first + start, end - start
            if assign is not None:
                for (start, _), owners in zip(self._runs[key], bucket.owners, strict=True):
                    assign(start, owners + np.int64(first))
            progress(sizes[key])

        def add_heights(key: Key) -> None:
            cells = into.read(extents[key])
            narrow(_heights(self.lattice, cells["pos"], key, floors), bits(cells["heights"]))
            into.write(extents[key][0], cells)

        if inputs.HEIGHT in self.names:
            list(ordered_map(add_heights, keys, threads, lambda key: extents[key][1]))
        return result

    def _means(self, key: Key) -> _Reduced:
        """A bucket's cells: the mean of their points, with the code of one that has a label."""
        parts, side = list(_parts(self._runs[key])), self.lattice.cells

        @lru_cache(1)
        def numbered(part: int) -> tuple[np.ndarray, np.ndarray]:
            points = self.records.read(*parts[part])
            numbers = np.empty(len(points), np.int64)
            _number(points["pos"], side, numbers)
            return points, numbers

        distinct = np.empty(0, np.int64)
        for part in range(len(parts)):
            distinct = np.concatenate([distinct, numbered(part)[1]])
            distinct.sort()
            distinct = distinct[np.r_[True, distinct[1:] != distinct[:-1]]]
        cells = np.zeros(len(distinct), self.records.dtype)
        cells["code"] = -1
        bounded = cells["bounded"].shape[1]
        sums = np.zeros((len(cells), 4 + bounded + cells["measures"].shape[1]))
        owners = []
        for part, runs in enumerate(parts):
            points, numbers = numbered(part)
            cell = np.empty(len(points), np.int32)
            _find(distinct, numbers, cell)
            fields = points["pos"], bits(points["bounded"]), points["measures"], points["code"]
            _add_up(cell, *fields, halves(), sums, cells["code"])
            owners += np.split(cell, np.cumsum([count for _, count in runs[:-1]], dtype=int))
        lowest = np.full(_PIXELS**2, MAX_HEIGHT, np.int32)
        _average(self.lattice.pixel, sums, cells["pos"], lowest)
        narrow(sums[:, 4 : 4 + bounded], bits(cells["bounded"]))
        cells["measures"] = sums[:, 4 + bounded :]
        columns = np.arange(SQUARES_PER_BUCKET**2 + 1) * side**2
        squares = np.searchsorted(distinct, columns << _HEIGHT_BITS).tolist()
        pixels = np.flatnonzero(lowest < MAX_HEIGHT)
        return _Reduced(cells, squares, (pixels.astype(np.int16), lowest[pixels]), owners)


def _parts(runs: list[Run]) -> Iterator[list[Run]]:
    """The runs in groups of about a chunk, since one bucket may hold a whole scan."""
    part: list[Run] = []
    size = 0
    for run in runs:
        part.append(run)
        if (size := size + run[1]) >= CHUNK:
            yield part
            part, size = [], 0
    if part:
        yield part


def _heights(lattice: Lattice, pos: np.ndarray, key: Key, floors: dict[Key, Floor]) -> np.ndarray:
    """(N, 2) heights of a bucket's cells, above the ground and above the lowest point nearby."""
    blocks = np.full((9, _PIXELS**2), np.inf)
    for block, other in zip(blocks, around(key), strict=True):
        if other in floors:
            block[floors[other][0]] = floors[other][1]
    near = slice(_PIXELS - ground.MARGIN, 2 * _PIXELS + ground.MARGIN)
    floor = blocks.reshape(3, 3, _PIXELS, -1).swapaxes(1, 2).reshape(3 * _PIXELS, -1)[near, near]
    x, y = (np.flatnonzero(np.isfinite(floor).any(axis)) for axis in (1, 0))
    floor = floor[x[0] : x[-1] + 1, y[0] : y[-1] + 1] / lattice.pixel
    pits = ground.pits(floor)
    terrain = ground.terrain(np.where(pits, np.inf, floor))
    floor[pits] = terrain[pits]
    heights, low = np.empty((len(pos), 2)), np.array([x[0], y[0]], np.int64) - ground.MARGIN
    _above(pos, lattice.pixel, low, terrain, ground.lowest_nearby(floor), heights)
    return heights


@kernel("i4[:, :], i8, i8[::1], f8[:, :], f8[:, :]", "f8[:, ::1]")
def _above(
    pos: np.ndarray,
    pixel: int,
    low: np.ndarray,
    terrain: np.ndarray,
    lowest: np.ndarray,
    heights: np.ndarray,
) -> None:
    """Heights over two rasters that start at the pixel `low`. `terrain` is interpolated."""
    last_x, last_y = terrain.shape[0] - 1, terrain.shape[1] - 1
    for n in range(len(pos)):
        x, y = pos[n, 0] / pixel, pos[n, 1] / pixel
        nearby = lowest[int(x) - low[0], int(y) - low[1]]
        x, y = x - low[0] - 0.5, y - low[1] - 0.5
        i, j = int(np.floor(x)), int(np.floor(y))
        u, v = 1 - (x - i), 1 - (y - j)
        i, k, j, m = max(i, 0), min(i + 1, last_x), max(j, 0), min(j + 1, last_y)
        level = terrain[i, j] * u * v + terrain[i, m] * u * (1 - v)
        level = level + terrain[k, j] * (1 - u) * v + terrain[k, m] * (1 - u) * (1 - v)
        for column, below in enumerate((level, nearby)):
            height = (pos[n, 2] - below * pixel) / STEPS_PER_CELL
            heights[n, column] = min(max(height, -60_000.0), 60_000.0)  # the range of float16


@kernel("i4[:, :], i8", "i8[::1]")
def _number(pos: np.ndarray, side: int, numbers: np.ndarray) -> None:
    """Numbers for cells, which sort by square first."""
    for n in range(len(pos)):
        i, x = divmod(pos[n, 0] // STEPS_PER_CELL, side)
        j, y = divmod(pos[n, 1] // STEPS_PER_CELL, side)
        column = ((i * SQUARES_PER_BUCKET + j) * side + x) * side + y
        level = pos[n, 2] // STEPS_PER_CELL + (1 << _HEIGHT_BITS - 1)  # never negative
        numbers[n] = (column << _HEIGHT_BITS) + level


@kernel("i8[::1], i8[::1]", "i4[::1]")
def _find(distinct: np.ndarray, numbers: np.ndarray, found: np.ndarray) -> None:
    """As `searchsorted`, but a table of the leading bits leaves only a step or two to search."""
    shift = 0
    while distinct[-1] >> shift > 4 * len(distinct):
        shift += 1
    starts = np.zeros((distinct[-1] >> shift) + 2, np.int32)
    for number in distinct:
        starts[(number >> shift) + 1] += 1
    for slot in range(1, len(starts)):
        starts[slot] += starts[slot - 1]
    for n, number in enumerate(numbers):
        low, high = starts[number >> shift], starts[(number >> shift) + 1] - 1
        while low < high:
            middle = (low + high) >> 1
            low, high = (middle + 1, high) if distinct[middle] < number else (low, middle)
        found[n] = low


@kernel("i4[::1], i4[:, :], u2[:, :], f4[:, :], i4[:], f4[::1]", "f8[:, ::1], i4[:]")
def _add_up(
    cells: np.ndarray,
    pos: np.ndarray,
    bounded: np.ndarray,
    measures: np.ndarray,
    code: np.ndarray,
    floats: np.ndarray,
    sums: np.ndarray,
    codes: np.ndarray,
) -> None:
    """A row of `sums` holds a count, then the position, the bounded inputs and the measures."""
    for n, cell in enumerate(cells):
        sums[cell, 0] += 1
        for k in range(3):
            sums[cell, 1 + k] += pos[n, k]
        for k in range(bounded.shape[1]):
            sums[cell, 4 + k] += floats[bounded[n, k]]
        for k in range(measures.shape[1]):
            sums[cell, 4 + bounded.shape[1] + k] += measures[n, k]
        if code[n] >= 0:
            codes[cell] = code[n]


@kernel("i8", "f8[:, ::1], i4[:, :], i4[::1]")
def _average(pixel: int, sums: np.ndarray, pos: np.ndarray, lowest: np.ndarray) -> None:
    """Turn `sums` into means, and note each cell's position and each pixel's lowest."""
    for n in range(len(sums)):
        if sums[n, 0] > 1:
            for k in range(1, sums.shape[1]):
                sums[n, k] /= sums[n, 0]
        for k in range(3):
            pos[n, k] = np.floor(sums[n, 1 + k])
        at = pos[n, 0] // pixel * _PIXELS + pos[n, 1] // pixel
        lowest[at] = min(lowest[at], pos[n, 2])


@kernel("i4[:, :], i8[::1], i8[:, :], f8", "f8[:, ::1]")
def _offsets(
    pos: np.ndarray, counts: np.ndarray, corners: np.ndarray, step: float, out: np.ndarray
) -> None:
    first = 0
    for square, count in enumerate(counts):
        x, y = corners[square, 0], corners[square, 1]
        for n in range(first, first + count):
            out[0, n] = (pos[n, 0] + x) * step
            out[1, n] = (pos[n, 1] + y) * step
            out[2, n] = pos[n, 2] * step
        first += count
