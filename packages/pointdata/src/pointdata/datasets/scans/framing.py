"""Framing for users' scans: crops to train on and tiles to label, cut and scaled alike."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import ClassVar

import numpy as np

from pointdata.datasets.base import NORMALS, Framing, Sample, View
from pointdata.datasets.options import check_points
from pointdata.datasets.sampling import take
from pointdata.datasets.scans import inputs as fields
from pointdata.datasets.scans.compute import bits, halves, kernel
from pointdata.datasets.scans.lattice import PATCHES_PER_SQUARE, Lattice, around, group
from pointdata.datasets.scans.scan import bounds
from pointdata.datasets.scans.survey import TELLING_POINTS, Survey
from pointdata.errors import DataError

CORE = 0.8  # a square's side, as a share of its tile's
FEATURE_LIMIT = 4.0  # for scaled measures, and for heights in half-tiles

_MAX_CELLS_ACROSS = 10_000
_MAX_CROWDING = 4  # a tile with this many times `points` is cut in four
_CROP_REACH = 0.7  # of `size`: how far a crop may spread to find its points
_CROP_JITTER = 0.3
_MAX_UP = 32.0  # half-tiles; farther points are strays, which must not swamp the batch norms
_STRAYS = 0.002  # the share of points at the top, and at the bottom, that may be strays
_OBJECT_SLACK = 10  # the spacing in a small object is a rough guide to its units
_SPARSER, _DENSER, _STRONGER = 2.5, 3.0, 8.0


@dataclass(frozen=True)
class ScanFraming(Framing):
    """Samples hold one point for each cell of side `grid`, with z up. A network sees upright tiles
    of side `size`, centred and scaled to run from -1 to 1.

    Lengths are in metres where `unit` is known, else in the training data's own units.
    """

    kind: ClassVar[str] = "scan"

    grid: float
    size: float
    points: int
    inputs: tuple[str, ...] = ()
    objects: bool = False  # each file is one thing, seen whole and never turned
    unit: float | None = None  # metres per unit of the training files
    spacing: tuple[float, ...] = (0.0, 0.0)  # of points in the densest and the sparsest file
    spread: dict[str, tuple[float, ...]] = field(default_factory=dict)  # measure -> 5%, 50%, 95%

    def __post_init__(self) -> None:
        check_points(self.points)
        if not 0 < 4 * self.grid <= self.size <= _MAX_CELLS_ACROSS * self.grid < math.inf:
            raise DataError(
                f"--crop-size ({self.size:g}) must be from 4 to {_MAX_CELLS_ACROSS:,} times "
                f"--grid-size ({self.grid:g})."
            )

    @property
    def lattice(self) -> Lattice:
        patch = math.ceil(CORE * self.size / self.grid / PATCHES_PER_SQUARE)
        return Lattice(self.grid, patch * PATCHES_PER_SQUARE)

    @property
    def stride(self) -> float:
        """The side of a square, and so the distance between tiles."""
        return self.grid * self.lattice.cells

    def units(self, found: Survey) -> np.ndarray:
        """What turns a scan's x, y and z into this framing's. One without a CRS is taken to be in
        the training files' units."""
        return np.array(found.units or [self.unit or 1.0] * 3)

    def mismatch(self, found: Survey) -> str | None:
        """How a scan lies far outside the training data, in words; None if it does not."""
        telling = found.finite >= TELLING_POINTS
        if (missing := found.missing(self.inputs)) or not (telling or self.objects):
            return missing
        spacing, (dense, sparse) = found.spacing * self.units(found)[0], self.spacing
        slack = 1 if telling else _OBJECT_SLACK
        fits = dense / _DENSER / slack <= spacing <= sparse * _SPARSER * slack
        if spacing and sparse and not fits:
            return (
                f"its points lie {spacing:.3g} apart, and those the run was trained on {dense:.3g} "
                f"to {sparse:.3g}; if it is in other units, give the metres in one with --unit"
            )
        for name, (low, _, high) in self.spread.items() if telling else ():
            ours, (least, _, most) = max(-low, high), found.spread.get(name, (low, 0, high))
            if ours and not ours / _STRONGER <= max(-least, most) <= ours * _STRONGER:
                return (
                    f"its {name} runs from {least:.4g} to {most:.4g}, and the run was trained on "
                    f"{low:.4g} to {high:.4g}"
                )
        return None

    def features(self, cells: np.ndarray) -> np.ndarray:
        """(N, C) float32 for stored cells, in the order of `inputs.feature_names`."""
        features = np.empty((len(cells), len(fields.feature_names(self.inputs))), np.float32)
        plain, height, log_height = _half_features(2 * self.grid / self.size)
        at = cells["bounded"].shape[1]
        _look_up(plain, bits(cells["bounded"]), features[:, :at])
        for values, name in zip(cells["measures"].T, fields.measures(self.inputs), strict=True):
            low, middle, high = self.spread[name]
            scaled = np.arcsinh((values - middle) * (3 / (high - low or 3)))
            _limit(scaled.astype(np.float32, copy=False), features[:, at])
            at += 1
        if fields.HEIGHT in self.inputs:
            heights = bits(cells["heights"])
            _look_up(height, heights[:, :1], features[:, at : at + 1])
            _look_up(log_height, heights, features[:, at + 1 :])
        return features

    def draw(self, sample: Sample, rng: np.random.Generator) -> Sample:
        labelled = np.flatnonzero(sample.labels >= 0)
        anchor = rng.choice(labelled) if len(labelled) else rng.integers(len(sample.pos))
        rows, centre = self.crop(sample.pos, int(anchor), rng)
        return self.framed(take(sample, rows), centre)

    def crop(
        self, pos: np.ndarray, anchor: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows and the centre of a square of about `points` that holds the row `anchor`."""
        limit = self.points * (2 if self.objects else 1)
        shift = rng.uniform(-_CROP_JITTER, _CROP_JITTER, 2) * self.size
        for centre in (slid_inside(pos, pos[anchor, :2] + shift, self.size / 2), pos[anchor, :2]):
            distance = reach(pos, centre)
            rows = np.flatnonzero(distance <= _CROP_REACH * self.size)
            if len(rows) > limit:
                rows = np.sort(rows[np.argpartition(distance[rows], limit)[:limit]])
            if anchor in rows:
                break
        return rows, centre

    def cover(self, sample: Sample, vote: int = 0) -> Iterator[View]:
        if not len(sample.pos):
            return
        plan = sample.pos[:, :2] - bounds(sample.pos[:, :2])[0]
        order, squares = group(*(plan // self.stride).astype(np.int64).T)
        members = {key: order[start : start + count] for key, (start, count) in squares.items()}
        for key in members:
            near = np.concatenate([members[other] for other in around(key) if other in members])
            pos = np.column_stack([plan[near] - np.array(key) * self.stride, sample.pos[near, 2]])
            for rows, centre, blend in self.tiles(pos, vote):
                piece = replace(take(sample, near[rows]), pos=pos[rows])
                yield View(self.framed(piece, centre, vote), near[rows], blend)

    def tiles(
        self, pos: np.ndarray, vote: int = 0
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """The rows, centre and blend of the tile of the square whose corner is at x = y = 0, or of
        its parts if it is crowded. `pos` holds that square and its neighbours."""
        pos = np.asarray(pos, np.float64)
        pending = [(np.full(2, self.stride / 2), self.stride / 2)]
        while pending:
            middle, core = pending.pop()
            half = core / CORE
            # At the scan's edge the tile slides inwards, for context, and its blend stays put.
            centre = slid_inside(pos, middle, half)
            rows = _within(pos, centre, half + self.grid / 100)
            if len(rows) > _MAX_CROWDING * self.points and core > 2 * self.grid:
                corners = itertools.product((-core / 2, core / 2), repeat=2)
                pending += [(middle + corner, core / 2) for corner in corners]
                continue
            if vote:
                rows = np.roll(rows, -(vote * len(rows) * 5 // 13))  # sampling starts at the first
            blend = np.empty(len(rows), np.float32)
            if _blend(pos, rows, middle, half, core, blend):
                yield rows, centre, blend

    def framed(self, piece: Sample, centre: np.ndarray, vote: int = 0) -> Sample:
        """A crop or a tile as the network takes it. Each further vote turns a scene."""
        z = piece.pos[:, 2]
        strays = min(1 + int(_STRAYS * len(z)), (len(z) - 1) // 2)
        ranks = [len(z) // 20, strays, len(z) - 1 - strays]
        base, low, high = np.sort(z)[ranks]
        # A bird or a stray echo is drawn in, since at its own distance it sways the whole tile.
        low, high = (np.array([low, high]) - base) * (2 / self.size)
        limits = float(max(low - 1, -_MAX_UP)), float(min(high + 1, _MAX_UP))
        pos, origin = np.empty((len(z), 3)), np.array([*centre, base], np.float64)
        _place(np.asarray(piece.pos, np.float64), origin, 2 / self.size, *limits, pos)
        features, names = piece.features, fields.feature_names(self.inputs)
        if vote and not self.objects:
            angle = vote * math.pi * (3 - math.sqrt(5))
            cos, sin = math.cos(angle), math.sin(angle)
            turn = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
            pos = pos @ turn
            if "normals" in self.inputs:
                columns, features = [names.index(name) for name in NORMALS], features.copy()
                features[:, columns] = features[:, columns] @ turn
        return replace(piece, pos=pos.astype(np.float32), features=features)


def reach(pos: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Half the side of the upright square about `centre` that just holds each point."""
    return np.maximum(np.abs(pos[:, 0] - centre[0]), np.abs(pos[:, 1] - centre[1]))


def slid_inside(pos: np.ndarray, centre: np.ndarray, half: float) -> np.ndarray:
    """The nearest centre of a square within the points' extent, or the middle of a smaller one."""
    low, high = bounds(pos[:, :2])
    middle, slack = (low + high) / 2, np.maximum((high - low) / 2 - half, 0)
    return centre.clip(middle - slack, middle + slack)


@lru_cache(8)
def _half_features(scale: float) -> list[np.ndarray]:
    """For every float16, its feature as a bounded input, as a height and as a log height."""
    with np.errstate(all="ignore"):
        height = (halves() * scale).clip(-FEATURE_LIMIT, FEATURE_LIMIT)
        return [np.nan_to_num(table) for table in (halves(), height, np.arcsinh(halves()) / 2)]


@kernel("f4[::1], u2[:, :]", "f4[:, :]")
def _look_up(table: np.ndarray, index: np.ndarray, out: np.ndarray) -> None:
    for j in range(index.shape[1]):
        for i in range(len(index)):
            out[i, j] = table[index[i, j]]


@kernel("f4[:]", "f4[:]")
def _limit(values: np.ndarray, out: np.ndarray) -> None:
    for i, value in enumerate(values):
        out[i] = min(max(value, -FEATURE_LIMIT), FEATURE_LIMIT) if value == value else 0.0


@kernel("f8[:, :], f8[:], f8")
def _within(pos: np.ndarray, centre: np.ndarray, half: float) -> np.ndarray:
    """The rows whose `reach` is at most `half`."""
    rows, count, x, y = np.empty(len(pos), np.int64), 0, centre[0], centre[1]
    for i in range(len(pos)):
        rows[count] = i
        count += (abs(pos[i, 0] - x) <= half) & (abs(pos[i, 1] - y) <= half)
    return rows[:count].copy()


@kernel("f8[:, :], i8[::1], f8[:], f8, f8", "f4[::1]")
def _blend(
    pos: np.ndarray, rows: np.ndarray, middle: np.ndarray, half: float, core: float, out: np.ndarray
) -> bool:
    """Weights that fall to 0 across the overlap of tiles. Returns whether any is above 0."""
    some = False
    for i, row in enumerate(rows):
        x = (half - abs(pos[row, 0] - middle[0])) / (2 * (half - core))
        y = (half - abs(pos[row, 1] - middle[1])) / (2 * (half - core))
        out[i] = min(max(x, 0.0), 1.0) * min(max(y, 0.0), 1.0)
        some |= out[i] > 0
    return some


@kernel("f8[:, :], f8[::1], f8, f8, f8", "f8[:, ::1]")
def _place(
    pos: np.ndarray, origin: np.ndarray, scale: float, low: float, high: float, out: np.ndarray
) -> None:
    for i in range(len(pos)):
        for axis in range(3):
            out[i, axis] = (pos[i, axis] - origin[axis]) * scale
        out[i, 2] = min(max(out[i, 2], low), high)
