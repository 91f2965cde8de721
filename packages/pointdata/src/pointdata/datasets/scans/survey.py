"""What one pass over a scan tells: its extent, density, labels and the ranges of its fields."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from pointdata.cloud import PointCloud
from pointdata.datasets.scans import inputs
from pointdata.datasets.scans.compute import ordered_map
from pointdata.datasets.scans.scan import Scan, bounds, finite_rows
from pointdata.errors import DataError
from pointdata.formats.names import color_scale

MAX_CODES = 1000
# A scan with fewer points says too little about its density and its fields to be judged by them.
TELLING_POINTS = 1000

_SAMPLE = 30_000
_LANDMARKS = (4, 16)
_POINTS_PER_LANDMARK = 2000
_NEIGHBORS = 16
_FAR = 1e9  # from the bulk of the points: no-data values, which must not set the origin
_MAX_PALETTE = 256
_DEGREES_RELIEF = 100
_EARTH_RADII = (6.35e6, 6.39e6)  # metres, from the poles to above the highest peaks
_MAX_ELEVATION = 20_000


@dataclass
class Survey:
    """Lengths are in the scan's own units. All is plain JSON."""

    count: int
    finite: int = 0  # points whose coordinates are finite; all below is about these
    low: list[float] = field(default_factory=lambda: [0.0] * 3)
    high: list[float] = field(default_factory=lambda: [0.0] * 3)
    spacing: float = 0.0  # the usual distance between points, seen from above; 0 if unknown
    landmarks: list[list[float]] = field(default_factory=list)  # a few points, to know it again
    header: list[str] | None = None  # of a text file
    crs: str | None = None
    units: list[float] | None = None  # metres per unit of x, y and z, where the scan says
    label_field: str | None = None
    las_labels: bool = False  # whether LAS's meanings of codes 0 and 1 apply
    codes: list[list[int]] = field(default_factory=list)  # pairs of a code and its count
    color_scale: float = 255.0
    limits: dict[str, list[float]] = field(default_factory=dict)  # input -> lowest, highest
    spread: dict[str, list[float]] = field(default_factory=dict)  # measure -> 5%, 50%, 95%
    varying: list[str] = field(default_factory=list)  # inputs that are not constant
    derived: list[str] = field(default_factory=list)  # inputs that only restate the labels

    def lacks(self, name: str) -> bool:
        """Whether an input is absent, or left at 0 as LAS does with fields never measured."""
        blank = self.limits.get(name) == [0, 0] and self.finite >= TELLING_POINTS
        return name not in self.limits or (blank and name in inputs.USUAL)

    def missing(self, names: Sequence[str]) -> str | None:
        """Which of a run's inputs the scan lacks, in words; None if it has them all."""
        lacking = ", ".join(name for name in names if name != inputs.HEIGHT and self.lacks(name))
        return f"the run reads {lacking}, missing here or 0 throughout" if lacking else None


class _Glance(NamedTuple):
    """What a chunk tells by itself. All but `size` is about its finite points."""

    size: int
    pos: np.ndarray
    bounds: tuple[np.ndarray, np.ndarray]
    labels: np.ndarray
    codes: dict[int, int]
    stored: dict[str, np.ndarray | None]


def survey(
    scan: Scan,
    label_field: str | None,
    wanted: Sequence[str],
    unit: float | None = None,
    progress: Callable[[int], object] = int,
    threads: int = 1,
) -> Survey:
    """Read `scan` once. `wanted` names inputs, and `unit` overrides the units of its CRS."""
    crs = scan.source.crs
    if crs and crs.degrees:
        raise _in_degrees(scan, f"its CRS is {crs.name}")
    if crs and crs.geocentric:
        raise _geocentric(scan, f"its CRS is {crs.identity}")
    found = Survey(len(scan), crs=crs.identity if crs else None, label_field=label_field)
    found.header = scan.header
    found.las_labels = scan.source.format == "las" and label_field == "classification"
    if unit:
        found.units = [unit] * 3
    elif crs and crs.unit:
        found.units = [crs.unit, crs.unit, crs.vertical_unit]
    rng = np.random.default_rng(0)
    codes: Counter[int] = Counter()
    kept: dict[str, list[np.ndarray]] = {name: [] for name in wanted if name != inputs.HEIGHT}
    first: dict[str, np.ndarray] = {}
    points, labels, corners, bulk = [], [], [], None
    glance = partial(_glance, label_field=label_field, names=list(kept))
    for chunk in ordered_map(glance, scan.chunks(), threads, len):
        progress(chunk.size)
        if not (count := len(chunk.pos)):
            continue
        found.finite += count
        share = math.ceil(count * min(1, _SAMPLE / len(scan)))
        rows = np.sort(rng.choice(count, share, replace=False))
        points.append(chunk.pos[rows])
        bulk = np.quantile(points[0], 0.5, axis=0, method="lower") if bulk is None else bulk
        corners += _corners(chunk, bulk)
        if label_field is not None:
            labels.append(chunk.labels[rows])
            _count(codes, chunk.codes, f"{scan.name}: {label_field!r}")
        for name, stored in chunk.stored.items():
            if stored is not None:
                kept[name].append(stored[rows])
                _widen(found, name, stored, first.setdefault(name, stored[0].copy()))
    if not found.finite:
        return found
    sample = np.concatenate(points)
    found.low, found.high = (corner.tolist() for corner in bounds(np.array(corners or sample)))
    found.spacing = _spacing(sample, found.finite)
    landmarks = min(len(sample), np.clip(found.finite // _POINTS_PER_LANDMARK, *_LANDMARKS))
    found.landmarks = rng.choice(sample, landmarks, replace=False).tolist()
    found.codes = [list(pair) for pair in sorted(codes.items())]
    found.color_scale = color_scale(found.limits.get("color", [0, 255])[1])
    for name in found.limits:
        stored = np.concatenate(kept[name])
        if name not in inputs.BOUNDED and np.isfinite(stored).any():
            known = stored[np.isfinite(stored)].astype(float)
            found.spread[name] = np.quantile(known, [0.05, 0.5, 0.95]).tolist()
        if label_field in inputs.fields_of(name, scan.fields) or (
            labels and _restates(name, stored, np.concatenate(labels))
        ):
            found.derived.append(name)
    if found.units is None and _looks_like_degrees(sample):
        raise _in_degrees(scan, "they span far less than its heights; if they are not, give --unit")
    if found.units is None and _looks_geocentric(sample):
        raise _geocentric(scan, "they lie one Earth radius out; if they are not, give --unit")
    return found


def _glance(whole: PointCloud, label_field: str | None, names: list[str]) -> _Glance:
    chunk, labels = whole[finite_rows(whole.pos)], np.empty(0, np.int64)
    if not len(chunk):
        return _Glance(len(whole), chunk.pos, (np.empty(0), np.empty(0)), labels, {}, {})
    labels = labels if label_field is None else chunk.labels(label_field)
    distinct, counts = np.unique(labels, return_counts=True)
    codes = dict(zip(distinct.tolist(), counts.tolist(), strict=True))
    stored = {name: inputs.stored_values(chunk, name) for name in names}
    return _Glance(len(whole), chunk.pos, bounds(chunk.pos), labels, codes, stored)


def _corners(chunk: _Glance, bulk: np.ndarray) -> list[np.ndarray]:
    pos, (low, high) = chunk.pos, chunk.bounds
    if max((bulk - low).max(), (high - bulk).max()) < _FAR:
        return [low, high]
    near = pos[(np.abs(pos - bulk) < _FAR).all(axis=1)]
    return list(bounds(near)) if len(near) else []


def _count(codes: Counter[int], more: dict[int, int], what: str) -> None:
    codes.update(more)
    if len(codes) > MAX_CODES or max(more) >= 2**31:
        raise DataError(
            f"{what} holds over {MAX_CODES:,} different codes, or one of 2^31 or more, so these "
            "are not classes: name the right field with --label-field"
        )


def _widen(found: Survey, name: str, stored: np.ndarray, first: np.ndarray) -> None:
    known = stored[np.isfinite(stored)] if stored.dtype.kind == "f" else stored
    if known.size:
        low, high = found.limits.get(name, (math.inf, -math.inf))
        found.limits[name] = [min(low, float(known.min())), max(high, float(known.max()))]
        if name not in found.varying and (stored != first).any():
            found.varying.append(name)


def _spacing(sample: np.ndarray, count: int) -> float:
    from scipy.spatial import KDTree

    plan = np.unique(sample[:, :2].clip(-1e100, 1e100) @ [1, 1j])  # distinct, as x + iy
    if len(plan) <= _NEIGHBORS:
        return 0.0
    plan = np.column_stack([plan.real, plan.imag])
    reach = KDTree(plan).query(plan[:: len(plan) // 1000 + 1], [_NEIGHBORS + 1])[0]
    usual = float(np.quantile(reach, 0.75))  # past the points of walls, which crowd in a plan
    return usual * math.sqrt(math.pi / _NEIGHBORS * len(sample) / count)


def _restates(name: str, stored: np.ndarray, labels: np.ndarray) -> bool:
    """Whether each class has one value of its own or, for colour, a few from a palette."""
    stored, labels = stored[labels >= 0], labels[labels >= 0]
    classes = len(np.unique(labels))
    if classes < 2 or name in ("returns", "normals"):
        return False
    packed = stored.astype(float) @ 65536.0 ** np.arange(stored.shape[1])
    distinct, value = np.unique(packed, return_inverse=True)
    limit = min(_MAX_PALETTE if name == "color" else classes, len(labels) // 10)
    return len(distinct) <= limit and len(np.unique(value + labels * 1j)) == len(distinct)


def _looks_like_degrees(sample: np.ndarray) -> bool:
    low, high = np.quantile(sample, [0.02, 0.98], axis=0)
    across, up = (high - low)[:2], (high - low)[2]
    in_range = np.abs([low[:2], high[:2]]).max() <= 360
    return len(sample) >= 50 and in_range and 0 < across.max() < min(2, up / _DEGREES_RELIEF)


def _looks_geocentric(sample: np.ndarray) -> bool:
    x, y, z = np.quantile(sample, 0.5, axis=0, method="lower")
    return abs(z) > _MAX_ELEVATION and _EARTH_RADII[0] < math.hypot(x, y, z) < _EARTH_RADII[1]


def _geocentric(scan: Scan, evidence: str) -> DataError:
    return DataError(
        f"{scan.name}: the coordinates are Earth-centred ({evidence}), so z is not up: reproject "
        "the file, for example to UTM"
    )


def _in_degrees(scan: Scan, evidence: str) -> DataError:
    return DataError(
        f"{scan.name}: x and y are in degrees ({evidence}). A degree is no fixed length and does "
        "not compare with z, so shapes would be distorted: reproject the file, for example to UTM"
    )
