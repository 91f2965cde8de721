"""Numbers in a table that would pass for coordinates: totals, and numbers of rows or columns.

Each function takes the table's columns.
"""

import re

import numpy as np

_SUMMARY = re.compile(r"(grand |sub)?totals?:?|sum|count|mean|average", re.I)
_FEWEST_ROWS, _MOST_ROWS = 5, 1000  # that can tell, and that are needed to
_MOSTLY = 0.9
_FOOTER_ROWS = 5
_MOST_COLUMNS = 100


def _head(values: list[np.ndarray]) -> np.ndarray | None:
    """(rows, columns) from the top, if they are numbers, and enough to tell."""
    if len(values[0]) < _FEWEST_ROWS or "U" in [column.dtype.kind for column in values]:
        return None
    return np.column_stack([column[:_MOST_ROWS] for column in values])


def starts_with_point_numbers(values: list[np.ndarray]) -> bool:
    """Whether three columns of numbers follow one of whole numbers, nearly all distinct, which
    either count up in ones or stand before fractions."""
    if len(values) < 4 or (head := _head(values[:4])) is None:
        return False
    whole, first = (head == head.round()).all(0), head[:, 0]
    if not whole[0] or len(np.unique(first)) < _MOSTLY * len(first):
        return False
    return bool(not whole[1:3].any() or np.mean(first[:-1] + 1 == first[1:]) >= _MOSTLY)


def starts_with_column_numbers(values: list[np.ndarray]) -> bool:
    """Whether the first row rises in small whole numbers, above coordinates that are fractions or
    lie far from it."""
    if (head := _head(values)) is None:
        return False
    first, pos = head[0], head[1:, :3]
    rises = np.isin(first, range(_MOST_COLUMNS)).all() and (np.diff(first) > 0).all()
    if not rises:
        return False
    far = (abs(pos - first[:3]).min(0) > _MOST_COLUMNS).any()
    return bool(far or np.mean(pos != pos.round()) >= _MOSTLY)


def summary_row(values: list[np.ndarray], axes: list[int]) -> str | None:
    """In words, a row near the end that sums up the others, by its name or by its coordinates."""
    count, first = len(values[0]), values[0]
    if first.dtype.kind == "U" and _SUMMARY.fullmatch(first[-1]):
        return f"last row, {str(first[-1])!r},"
    pos = [values[axis] for axis in axes]
    for row in range(max(_FEWEST_ROWS, count - _FOOTER_ROWS), count):
        point = np.array([axis[row] for axis in pos], float)
        reach = np.array([np.fmax.reduce(abs(axis[: min(row, _MOST_ROWS)])) for axis in pos], float)
        # In a centred cloud, a real point may equal the sums.
        if np.isfinite(point).all() and (abs(point) / 3 > reach).any():
            with np.errstate(all="ignore"):
                sums = [np.nansum(axis[:row], dtype=float) for axis in pos]
                if abs(point - sums).max() < 1e-3 * abs(point).max():
                    return f"row {row + 1:,} of {count:,}"
    return None
