"""Framing for users' scans: crops to train on and tiles to label, cut and scaled alike."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from pointdata.datasets.base import NORMALS, Framing, Sample, View
from pointdata.datasets.options import check_points
from pointdata.datasets.sampling import take
from pointdata.datasets.scans import inputs as fields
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
        columns: list[np.ndarray] = [cells["bounded"].astype(np.float32)]
        for values, name in zip(cells["measures"].T, fields.measures(self.inputs), strict=True):
            low, middle, high = self.spread[name]
            scaled = np.arcsinh((values - middle) * (3 / (high - low or 3)))
            columns.append(scaled.clip(-FEATURE_LIMIT, FEATURE_LIMIT))
        if fields.HEIGHT in self.inputs:
            heights = cells["heights"].astype(np.float32)
            scaled = heights[:, 0] * (2 * self.grid / self.size)
            columns += [scaled.clip(-FEATURE_LIMIT, FEATURE_LIMIT), np.arcsinh(heights) / 2]
        return np.nan_to_num(np.column_stack(columns), copy=False)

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
        pending = [(np.full(2, self.stride / 2), self.stride / 2)]
        while pending:
            middle, core = pending.pop()
            half = core / CORE
            # At the scan's edge the tile slides inwards, for context, and its blend stays put.
            centre = slid_inside(pos, middle, half)
            rows = np.flatnonzero(reach(pos, centre) <= half + self.grid / 100)
            if len(rows) > _MAX_CROWDING * self.points and core > 2 * self.grid:
                corners = itertools.product((-core / 2, core / 2), repeat=2)
                pending += [(middle + corner, core / 2) for corner in corners]
                continue
            rows = np.roll(rows, -(vote * len(rows) * 5 // 13))  # sampling starts at the first
            x, y = ((half - np.abs(pos[rows, i] - middle[i])) / (2 * (half - core)) for i in (0, 1))
            blend = (x.clip(0, 1) * y.clip(0, 1)).astype(np.float32)
            if blend.any():
                yield rows, centre, blend

    def framed(self, piece: Sample, centre: np.ndarray, vote: int = 0) -> Sample:
        """A crop or a tile as the network takes it. Each further vote turns a scene."""
        z = piece.pos[:, 2]
        strays = min(1 + int(_STRAYS * len(z)), (len(z) - 1) // 2)
        ranks = [len(z) // 20, strays, len(z) - 1 - strays]
        base, low, high = np.partition(z, ranks)[ranks]
        pos = (piece.pos - [*centre, base]) * (2 / self.size)
        # A bird or a stray echo is drawn in, since at its own distance it sways the whole tile.
        low, high = (np.array([low, high]) - base) * (2 / self.size)
        pos[:, 2] = pos[:, 2].clip(max(low - 1, -_MAX_UP), min(high + 1, _MAX_UP))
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
