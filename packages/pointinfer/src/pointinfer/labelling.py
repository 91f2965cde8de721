"""A run applied to any file or cloud, through its framing."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from pointdata import DataError, PointCloud
from pointdata.datasets import COLORS, NORMALS, ColumnFraming, DataOptions, Sample, ScanFraming
from pointdata.datasets.scans import inputs
from pointdata.datasets.scans.codes import Rules, unlabelled_codes
from pointdata.datasets.scans.scan import Scan, finite_rows, unlabelled_columns
from pointdata.datasets.scans.survey import Survey, survey
from pointdata.formats.names import axes, label_candidates, listed, plain
from pointinfer.errors import RunError, unknown_name
from pointinfer.execution import batch_limit
from pointinfer.options import ReadOptions
from pointinfer.tiling import Labelled, label_scene, progress_bar
from pointinfer.voting import allowed_classes, forward, vote

if TYPE_CHECKING:
    from pointinfer.run import Run

_CONTEXT_TILES = 2
_ROOM_REACH = 100.0  # metres; a room that lies farther out is in a map's frame, not its own

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Opened:
    """A scan that the run accepts."""

    scan: Scan
    survey: Survey
    label_field: str | None


class Labeller:
    """Labels scans with one run and one set of options."""

    def __init__(
        self,
        run: "Run",
        reading: ReadOptions,
        votes: int = 1,
        batch_points: int | None = None,
    ) -> None:
        batch_points = batch_limit(batch_points, run.model)
        if min(votes, batch_points) < 1:
            raise RunError("--votes and --batch-points must be at least 1")
        self.run, self.reading, self.votes, self.batch_points = run, reading, votes, batch_points
        self.schema, self.framing = run.spec.schema, run.spec.framing
        self._trained = DataOptions(**run.spec.data.options)
        self.rules = Rules.parse(self._trained)
        self.category = self._category()
        self.label_name = reading.label_field or self._trained.label_field
        self.codes = np.array([*self.schema.class_codes, -1])  # indexed by class, or by -1
        self._neighbour_surveys: dict[Path, Survey] = {}

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        if isinstance(self.framing, ScanFraming):
            return self.framing.inputs
        groups = {NORMALS[0]: "normals", COLORS[0]: "color"}
        return tuple(groups[name] for name in self.schema.feature_names if name in groups)

    def scan(self, points: Path | PointCloud) -> Scan:
        """The run's own columns serve files that have no header or that of a training file, with
        the labels' column or without."""
        columns = self._trained.columns
        if self.reading.columns or not columns:
            return Scan(points, self.reading.columns)
        try:
            scan = Scan(points, columns)
        except DataError:
            scan = Scan(points, unlabelled_columns(columns, self._trained.label_field))
        if isinstance(points, Path) and scan.header and not axes(scan.header):
            meant, trained = columns.replace(",", " ").split(), self.run.spec.data.provenance
            found = set(zip(map(plain, scan.header), scan.source.columns, strict=False))
            headers = (map(plain, sample.get("header") or ()) for sample in trained.values())
            if not any(found <= set(zip(header, meant, strict=False)) for header in headers):
                raise DataError(
                    f"{scan.name}: no training file had its header, {listed(scan.header)}; name "
                    f"its columns in order with --columns (in training: {columns})"
                )
        return scan

    def open(self, points: Path | PointCloud, *, labels: bool = False) -> Opened:
        """Survey a scan, with its `labels` if they are needed. Refuses one that does not fit."""
        scan = self.scan(points)
        wanted = self.label_name
        if (
            wanted
            and not (self.reading.label_field or scan.has(wanted))
            and label_candidates([wanted])
        ):
            wanted = None  # one usual name stands for another, but not for a field such as species
        field = scan.label_field(
            wanted, {*self.schema.class_codes, *self.rules.merged, *self.rules.ignored}
        )
        counted = labels or (scan.source.format == "las" and field == "classification")
        with progress_bar("Reading", len(scan)) as bar:
            found = self._survey(scan, field if counted else None, bar.update)
        if isinstance(self.framing, ScanFraming):
            cause = self.framing.mismatch(found)
        else:
            cause = found.missing(self.inputs)
        if cause and scan.has_unnamed_columns and found.missing(self.inputs):
            cause += "; name its columns with --columns, as in x,y,z,intensity"
        if cause and found.finite:
            if not self.reading.allow_mismatch:
                raise DataError(f"{scan.name}: {cause}. --allow-mismatch labels it regardless")
            logger.warning(f"{scan.name}: {cause}.")
        return Opened(scan, found, field)

    def label(self, opened: Opened, neighbours: Sequence[Path] = ()) -> Iterator[Labelled]:
        """The scan's points in order, with their classes. `neighbours` are adjacent files."""
        if not isinstance(self.framing, ScanFraming):
            return self._whole(opened)
        context = self._context(opened.survey, neighbours, self.framing)
        return label_scene(
            opened.scan,
            opened.survey,
            context,
            self.framing,
            self._network,
            self._decide,
            self.votes,
        )

    def unlabelled(self, opened: Opened, code_1: str | None = None) -> tuple[int, ...]:
        """The codes that mean no label in a scan that was opened with its labels. `code_1` settles
        what neither the user nor the run has."""
        code_1 = self.reading.code_1 or self.rules.code_1 or code_1
        codes = unlabelled_codes(opened.scan.name, opened.survey, code_1)
        if self.reading.code_1 == "unlabelled":  # also in files that were exported from LAS
            codes = (*codes, 1)
        scored = {c for i, c in enumerate(self.schema.class_codes) if i not in self.schema.unscored}
        return codes if self.rules.class_code(0) in scored else (*codes, 0)

    def truth(self, opened: Opened, chunk: PointCloud) -> np.ndarray:
        """The classes of a chunk's own labels; -1 where it has none that the run knows."""
        if opened.survey.label_field is None:
            return np.full(len(chunk), -1)
        labels = chunk.labels(opened.label_field)
        return self.rules.classes(labels, self.schema.class_codes, self.unlabelled(opened, "class"))

    def margin(self) -> float:
        """How far around a scan its neighbours matter, in metres."""
        return _CONTEXT_TILES * self.framing.size if isinstance(self.framing, ScanFraming) else 0.0

    def _survey(self, scan: Scan, field: str | None, progress: Callable[[int], object]) -> Survey:
        # A unit that was given for training is the default for files that state none.
        unit = self.reading.unit or (None if scan.source.crs else self._trained.unit)
        return survey(scan, field, self.inputs, unit, progress, torch.get_num_threads())

    def _context(
        self, found: Survey, neighbours: Sequence[Path], framing: ScanFraming
    ) -> Iterator[tuple[PointCloud, Survey]]:
        """The neighbours' points near the scan but not within it. A bad one gives none."""
        margin = self.margin() / framing.units(found)[0]
        low, high = np.array(found.low[:2]), np.array(found.high[:2])
        for path in neighbours:
            try:
                scan = self.scan(path)
                theirs = self._neighbour_surveys.get(path) or self._survey(scan, None, int)
            except DataError:
                continue
            self._neighbour_surveys[path] = theirs
            if framing.mismatch(theirs) and not self.reading.allow_mismatch:
                continue
            for chunk in scan.chunks():
                x, y = (
                    np.maximum(low[i] - chunk.pos[:, i], chunk.pos[:, i] - high[i]) for i in (0, 1)
                )
                outside = np.maximum(x, y)
                yield chunk[np.flatnonzero((outside > 0) & (outside <= margin))], theirs

    def _whole(self, opened: Opened) -> Iterator[Labelled]:
        """A benchmark's framing takes a shape or a room whole."""
        found, scan = opened.survey, opened.scan
        cloud = scan.points if isinstance(scan.points, PointCloud) else scan.points.read()
        result = Labelled(cloud, np.full(len(cloud), -1), np.zeros(len(cloud), np.float32))
        if found.finite:
            rows = finite_rows(cloud.pos)
            pos, units = cloud.pos[rows], np.array(found.units or [1.0] * 3)
            if isinstance(self.framing, ColumnFraming):
                far = np.abs(found.low * units).max() > _ROOM_REACH
                if far or self.framing.crops == "modern":
                    pos = (pos - found.low).round(7)  # sheds the rounding of a distant origin
            features = np.nan_to_num(inputs.values(cloud[rows], self.inputs, found.color_scale))
            sample = Sample(pos * units, features, np.full(len(pos), -1), self.category)
            [(_, logits, weight)] = vote(
                self.run.inference,
                self.framing,
                [sample],
                votes=self.votes,
                batch_points=self.batch_points,
            )
            decided = self._decide((logits / weight[:, None]).numpy())
            result.classes[rows], result.confidence[rows] = decided
        if len(cloud):
            yield result

    def _network(self, samples: Iterable[Sample]) -> Iterator[np.ndarray]:
        return forward(self.run.inference, samples, self.batch_points)

    def _decide(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The likeliest allowed class, and its share of the softmax over those."""
        allowed = allowed_classes(self.schema, self.category)
        scores = logits.T[allowed]
        with np.errstate(invalid="ignore"):
            scores -= scores.max(axis=0)
        return allowed[(scores == 0).argmax(axis=0)], 1 / np.exp(scores, out=scores).sum(axis=0)

    def _category(self) -> int | None:
        names, asked = list(self.schema.categories), self.reading.category
        if asked is None and len(names) > 1:
            raise RunError(f"this run needs each shape's --category: one of {', '.join(names)}")
        if asked is None:
            return 0 if names else None
        if not names:
            raise RunError("this run knows no categories: leave out --category")
        lowered = [name.lower() for name in names]
        if asked.lower() not in lowered:
            raise unknown_name("category", asked, names)
        return lowered.index(asked.lower())
