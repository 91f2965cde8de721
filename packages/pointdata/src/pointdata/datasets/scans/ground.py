"""The ground under a scan, found without labels from the lowest point of each raster cell.

It is a progressive morphological filter: whatever an opening of growing radius cuts off abruptly
stands on the ground. Heights are in units of the raster's cell, and empty cells are infinite.
"""

import numpy as np

from pointdata.datasets.scans.compute import kernel

RADII = (1, 2, 3, 4, 6, 8, 11, 14, 18, 22, 27, 32)
MARGIN = 2 * RADII[-1]  # how far away a cell can change an opening

_SLOPE = 0.15
_MAX_STEP = 3.0
_PIT_WINDOW, _PIT_DEPTH, _MAX_PITS = 17, 2.0, 6
_PIT_RARITY = 8  # where there are few cells, the low ones may be all the ground there is
_FILL_WINDOWS = (3, 5, 9, 17, 33, 65)


def lowest_nearby(floor: np.ndarray) -> np.ndarray:
    """The lowest of each cell and its eight neighbours."""
    lowest = np.empty_like(floor)
    _minus_lowest(floor, np.isfinite(floor), 1, lowest)
    return -lowest


def terrain(floor: np.ndarray) -> np.ndarray:
    """The ground's height in every cell of `floor`, (H, W), of which at least one is finite."""
    from scipy import ndimage

    known = np.isfinite(floor)
    ground, surface = known.copy(), floor
    for radius in RADII:
        opened = np.empty_like(floor)
        _minus_lowest(surface, known, radius, opened)
        _minus_lowest(opened, known, radius, opened)  # the highest of the lowest
        ground &= surface <= opened + min(_SLOPE * radius, _MAX_STEP)
        surface = opened
        if radius >= max(floor.shape):
            break
    base = floor[known].min()
    layers = np.stack([np.where(ground, floor - base, 0), ground])
    # Gaps take a mean of the ground around them, in which the nearest weighs most.
    sums = np.zeros_like(layers)
    for size in _FILL_WINDOWS:
        means = ndimage.uniform_filter(layers, (1, size, size), mode="constant")
        sums += means * (means[1] > 0.5 / size**2) / size**3
    far = np.where(known, surface, base)
    filled = np.where(sums[1] > 0, base + sums[0] / np.maximum(sums[1], 1e-30), far)
    return np.where(ground, floor, filled)


def pits(floor: np.ndarray) -> np.ndarray:
    """Cells that lie far below all but a few around them, as stray echoes do."""
    found = np.zeros(floor.shape, bool)
    _pits(floor, found)
    return found


@kernel("f8[:, ::1]", "b1[:, ::1]")
def _pits(floor: np.ndarray, found: np.ndarray) -> None:
    (height, width), radius = floor.shape, _PIT_WINDOW // 2
    for i in range(height):
        for j in range(width):
            if floor[i, j] == np.inf:
                continue
            rim, low, known = floor[i, j] + _PIT_DEPTH, 0, 0
            for row in range(max(i - radius, 0), min(i + radius + 1, height)):
                for column in range(max(j - radius, 0), min(j + radius + 1, width)):
                    low += floor[row, column] <= rim
                    known += floor[row, column] < np.inf
                if low > _MAX_PITS:
                    break
            found[i, j] = low <= _MAX_PITS and known > _PIT_RARITY * low


@kernel("f8[:, ::1], b1[:, ::1], i8", "f8[:, ::1]")
def _minus_lowest(values: np.ndarray, known: np.ndarray, radius: int, out: np.ndarray) -> None:
    """Minus the lowest known value within `radius` rows and columns. `out` may be `values`."""
    (height, width), size = values.shape, 2 * radius + 1
    pitch = width + radius  # rows lie end to end, and share the padding between them
    count = (height + 2 * radius) * pitch + radius
    lowest, spare = np.empty(count), np.empty(count)
    lowest[:] = np.inf
    for i in range(height):
        row = lowest[(i + radius) * pitch + radius :]
        for j in range(width):
            row[j] = values[i, j] if known[i, j] else np.inf
    for stride in (pitch, 1):
        covered = 1
        while covered < size:  # each pass doubles the window
            shift = min(covered, size - covered)
            covered, count = covered + shift, count - shift * stride
            ahead = lowest[shift * stride :]
            for k in range(count):
                spare[k] = lowest[k] if lowest[k] < ahead[k] else ahead[k]
            lowest, spare = spare, lowest
    for i in range(height):
        row = lowest[i * pitch :]
        for j in range(width):
            out[i, j] = -row[j]
