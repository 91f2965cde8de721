"""Framing for rooms, which a network sees one upright column at a time."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from pointdata.datasets.base import Framing, Sample, View
from pointdata.datasets.options import Recipe, check_choice, check_points
from pointdata.datasets.sampling import random_rows, take
from pointdata.errors import DataError

Rows = NDArray[np.int64]
Floats = NDArray[np.floating]

# The constants of PointNet++'s ScanNet protocol, which the paper follows.
_TRIES = 10
_MIN_ANNOTATED = 0.7
_MIN_OCCUPIED = 0.02
_OCCUPANCY_GRID = (31, 31, 62)
_TRAINING_SLACK = 0.01
_SCORING_SLACK = 0.001
_MIN_CORE_SHARE = 0.01


@dataclass(frozen=True)
class ColumnFraming(Framing):
    """Cuts a z-up room into square columns `size` wide, each with a `margin` of context.

    Modern crops have the column's axis at x = y = 0 and the room's lowest point at z = 0. The
    paper's stay in the room's frame, are drawn with replacement, and give the margin weight 0.
    Training avoids columns that are mostly unlabelled or of the class `unannotated`.
    """

    kind: ClassVar[str] = "column"

    points: int = 8192
    size: float = 1.5
    margin: float = 0.2
    crops: Recipe = "modern"
    unannotated: int = -1

    def __post_init__(self) -> None:
        check_points(self.points)
        check_choice("crops", self.crops, Recipe)
        if not 0 <= self.margin < self.size < math.inf:
            raise DataError(
                f"A column needs 0 <= margin < size, not {self.margin} and {self.size}."
            )

    def draw(self, sample: Sample, rng: np.random.Generator) -> Sample:
        pos = sample.pos
        floor, ceiling = pos[:, 2].min(), pos[:, 2].max()
        for _ in range(_TRIES):
            axis = pos[rng.integers(len(pos)), :2]
            rows = np.flatnonzero(_within(pos, axis, self.size / 2 + self.margin))
            column = pos.take(rows, axis=0)
            core = _within(column, axis, self.size / 2 + _TRAINING_SLACK)
            labels = sample.labels[rows]
            annotated = np.mean((labels >= 0) & (labels != self.unannotated))
            if annotated >= _MIN_ANNOTATED and self._is_full(column[core], axis, floor, ceiling):
                break
        if self.crops == "modern":
            picked = random_rows(len(rows), self.points, rng)
            return self._framed(sample, rows[picked], axis, floor)
        picked = rng.integers(len(rows), size=self.points)
        crop = self._framed(sample, rows[picked], axis, floor)
        weights = core[picked].astype(np.float32)
        return replace(crop, weights=weights if crop.weights is None else weights * crop.weights)

    def cover(self, sample: Sample, vote: int = 0) -> Iterator[View]:
        """Scores each point exactly once. A column with more than `points` is dealt into several
        views, and each vote after the first shifts the grid of columns."""
        if len(sample.pos) == 0:
            return
        rng = np.random.default_rng(vote)
        floor = sample.pos[:, 2].min()
        shift = rng.random(2) * self.size if vote else np.zeros(2)
        for axis, rows, own in self._columns(sample.pos, shift):
            order = rng.permutation(len(rows))
            for start in range(0, len(rows), self.points):
                # The last view wraps around, and takes what it meets again as context only.
                slots = np.arange(start, start + self.points)
                picked = order[slots % len(rows)]
                blend = own[picked] & (slots < len(rows))
                if blend.any():
                    crop = self._framed(sample, rows[picked], axis, floor)
                    yield View(crop, rows[picked], blend.astype(np.float32))

    def sampled(self, sample: Sample, vote: int = 0) -> Iterator[View]:
        if len(sample.pos) == 0:
            return
        rng = np.random.default_rng(vote)
        floor = sample.pos[:, 2].min()
        for axis, rows, _ in self._columns(sample.pos, np.zeros(2)):
            drawn = rows[rng.integers(len(rows), size=self.points)]
            core = _within(sample.pos[drawn], axis, self.size / 2 + _SCORING_SLACK)
            if core.mean() >= _MIN_CORE_SHARE:
                yield View(self._framed(sample, drawn, axis, floor), drawn, core.astype(np.float32))

    def count_columns(self, pos: Floats) -> int:
        """How many columns of the grid hold a point."""
        return len(np.unique(self._cells(pos, np.zeros(2))[0]))

    def _cells(self, pos: Floats, shift: Floats) -> tuple[Rows, int, Floats]:
        """Each point's cell as x * stride + y, the stride, and the grid's corner."""
        low, high = np.array([(axis.min(), axis.max()) for axis in pos.T[:2]], np.float64).T
        if not (high - low < 2**30 * self.size).all():
            raise DataError("The room's positions are not finite, or lie far too wide apart.")
        # Points on the far wall, give or take rounding, join the last column; and a room that one
        # column spans is never cut by a shift.
        high -= _SCORING_SLACK / 2
        low -= shift * (high - low > self.size)
        last = np.maximum(np.ceil((high - low) / self.size) - 1, 0)
        x, y = (
            np.minimum((pos[:, i] - low[i]) / self.size, last[i]).astype(np.int64) for i in (0, 1)
        )
        stride = int(y.max()) + 2  # a spare cell keeps neighbours from wrapping around
        return x * stride + y, stride, low

    def _columns(
        self, pos: Floats, shift: Floats
    ) -> Iterator[tuple[Floats, Rows, NDArray[np.bool_]]]:
        """For each occupied column: its axis, its rows with the margin's, and which are its own."""
        cell, stride, low = self._cells(pos, shift)
        order = np.argsort(cell, kind="stable")
        cells, starts = np.unique(cell[order], return_index=True)
        members = dict(zip(cells.tolist(), np.split(order, starts[1:]), strict=True))
        steps = [x * stride + y for x, y in itertools.product((-1, 0, 1), repeat=2)]
        for key in members:
            axis = low + (np.array(divmod(key, stride)) + 0.5) * self.size
            rows = np.concatenate(
                [members[k] for k in sorted({key + s for s in steps}) if k in members]
            )
            own = cell[rows] == key
            keep = own | _within(pos.take(rows, axis=0), axis, self.size / 2 + self.margin)
            yield axis, rows[keep], own[keep]

    def _is_full(
        self, core: Floats, axis: Floats, floor: np.floating, ceiling: np.floating
    ) -> bool:
        low = np.array([*(axis - self.size / 2), floor])
        extent = np.array([self.size, self.size, (ceiling - floor) or 1.0])
        x, y, z = np.ceil((core - low) / extent * _OCCUPANCY_GRID).astype(np.int64).T
        occupied = len(np.unique((x << 20) + (y << 10) + z))
        return occupied >= _MIN_OCCUPIED * math.prod(_OCCUPANCY_GRID)

    def _framed(self, sample: Sample, rows: Rows, axis: Floats, floor: np.floating) -> Sample:
        crop = take(sample, rows)
        pos = crop.pos - np.array([*axis, floor]) if self.crops == "modern" else crop.pos
        return replace(crop, pos=pos.astype(np.float32))


def _within(pos: Floats, axis: Floats, reach: float) -> NDArray[np.bool_]:
    """Which points lie in the upright square column that spans `reach` each way from `axis`."""
    return (np.abs(pos[:, 0] - axis[0]) <= reach) & (np.abs(pos[:, 1] - axis[1]) <= reach)
