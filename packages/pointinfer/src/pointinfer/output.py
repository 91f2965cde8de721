"""Labelling one cloud or one file, and what the labelled file holds."""

import itertools
import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

import pointdata
from pointdata import DataError, PointCloud
from pointdata.datasets.scans.scan import UNNAMED
from pointdata.formats.folders import label_paths
from pointdata.formats.names import plain
from pointdata.formats.registry import blame, format_of, is_las
from pointinfer.file_scoring import known_samples
from pointinfer.labelling import Labeller, Opened
from pointinfer.options import WriteOptions
from pointinfer.preview import Shown, Watcher
from pointinfer.tiling import Labelled

Points = PointCloud | ArrayLike | str | os.PathLike[str]

_MAX_LAS_CODE = 255
_TRIAL_POINTS = 10_000

logger = logging.getLogger(__name__)


def label_points(labeller: Labeller, points: Points) -> tuple[np.ndarray, np.ndarray]:
    """(N,) class codes, -1 where a coordinate is not finite, and their (N,) probabilities."""
    if isinstance(points, str | os.PathLike):
        source: Path | PointCloud = Path(points).expanduser()
    else:
        source = points if isinstance(points, PointCloud) else PointCloud(np.asarray(points))
    codes, confidence = [np.empty(0, np.int64)], [np.empty(0, np.float32)]
    for part in labeller.label(labeller.open(source)):
        codes.append(labeller.codes[part.classes])
        confidence.append(part.confidence)
    return np.concatenate(codes), np.concatenate(confidence)


def identity(path: Path) -> object:
    """Equal for two paths to one file, through links and in any letter case."""
    try:
        status = path.stat()
    except OSError:
        return path.resolve()
    return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()


def files_read(sources: Sequence[Path]) -> set[object]:
    return {
        identity(path) for source in sources for path in (source, *pointdata.companions(source))
    }


def files_written(target: Path) -> list[Path]:
    """KITTI's labels lie in a file of their own."""
    return [target, *(label_paths(target)[:1] if target.suffix.lower() == ".bin" else ())]


def check_target(target: Path, protected: set[object]) -> None:
    with blame(target):
        format_of(target)
    for path in files_written(target):
        if identity(path) in protected:
            raise DataError(f"{path} is an input, which is never overwritten: choose another --out")
        if path.is_dir():
            raise DataError(f"{path} is a folder, so no file can take its name")


def label_file(
    labeller: Labeller,
    source: Path,
    target: Path,
    writing: WriteOptions,
    neighbours: Sequence[Path] = (),
    watch: Watcher | None = None,
) -> int:
    """Write `source` with its labels to `target`. Returns the number of points written."""
    check_target(target, files_read([source]))
    for path in files_written(target):
        if path.exists() and not writing.overwrite:
            raise DataError(f"{path} exists: replace it with --overwrite, or choose another --out")
    opened = labeller.open(source, labels=writing.keep_labels or watch is not None)
    layout = _Layout(labeller, opened, target, writing)
    first = next(opened.scan.chunks(), None)
    if first is None:  # no points, but the fields and the header are still kept
        first = opened.scan.whole()
    trial = replace(first[:_TRIAL_POINTS], source=first.source)  # with any faces
    highest = np.full(len(trial), labeller.codes.argmax())
    trial = layout.filled(Labelled(trial, highest, np.full(len(trial), 1 / 3, np.float32)))
    if not writing.allow_loss:
        if is_las(target) and opened.survey.finite < len(opened.scan):
            raise DataError(
                f"{target}: LAS cannot hold the rows of {source} whose coordinates are NaN; choose "
                "another format, or leave them out with --allow-loss"
            )
        pointdata.check_write(target, trial)
    if watch is not None:
        known, trained = known_samples(labeller)
        trained &= known.samples_in(opened)
    with pointdata.writer(target, like=opened.scan.points, allow_loss=writing.allow_loss) as sink:
        if not len(opened.scan):
            sink.write(trial)
        for part in labeller.label(opened, neighbours):
            sink.write(layout.filled(part))
            if watch is not None:
                truth = labeller.truth(opened, part.chunk)
                seen = known.within(trained, part.chunk.pos)
                watch(str(source), Shown(part.chunk.pos, part.classes, truth, seen))
    return opened.survey.finite if is_las(target) else len(opened.scan)


class _Layout:
    """Which fields of the output take the labels, the earlier labels and the confidence."""

    def __init__(
        self, labeller: Labeller, opened: Opened, target: Path, writing: WriteOptions
    ) -> None:
        self._codes, self._source = labeller.codes, opened.label_field
        scan, found = opened.scan, opened.survey
        named = labeller.label_name
        own = None if UNNAMED.fullmatch(self._source or "") else self._source
        self._field = named if named and not scan.has(named) else own or "label"
        others = [name for name in scan.fields if name != self._source]
        # LAS's classification takes the labels, unless it is in use or a new field is asked for.
        asked = labeller.reading.label_field and self._source is None
        own_field = asked or "classification" in map(plain, others)
        own_field = own_field or (scan.source.format == "las" and self._field != "classification")
        if is_las(target) and self._codes.max() > _MAX_LAS_CODE:
            if plain(self._field) == "classification":
                self._field = _unused("label", others)
        elif is_las(target) and not own_field:
            self._field = "classification"
        if is_las(target) and self._field != "classification":
            logger.info(f"{target}: the labels go to {self._field!r}, not to its classification.")
        # The earlier labels move aside if they would be replaced, or mistaken for the new ones.
        blank = found.las_labels and not any(code for code, _ in found.codes)
        moves = self._source == self._field or not found.las_labels
        self._earlier = None
        if self._source is not None and moves and not blank:
            self._earlier = _unused(f"original_{self._source}", scan.fields)
        self._confidence = _unused("confidence", scan.fields) if writing.confidence else None
        self._unlabelled = labeller.unlabelled(opened) if writing.keep_labels else None
        present = {code for code, _ in found.codes}
        if self._unlabelled and present and present.isdisjoint(self._unlabelled):
            logger.warning(
                f"{scan.name}: every point has a label, so --keep-labels fills in none. If code 1 "
                "means unlabelled, add --code-1 unlabelled."
            )
        self._signed = found.finite < found.count and not is_las(target)

    def filled(self, part: Labelled) -> PointCloud:
        fields = dict(part.chunk.fields)
        codes, confidence = self._codes[part.classes], part.confidence
        extremes = [self._codes.max(), -1 if self._signed else 0]
        if self._unlabelled is not None and self._source is not None:
            earlier = part.chunk.labels(self._source)
            kept = ~np.isin(earlier, self._unlabelled)
            codes, confidence = np.where(kept, earlier, codes), np.where(kept, 1, confidence)
        dtype = fields[self._source].dtype if self._source else np.dtype(np.uint8)
        if dtype.kind not in "iuf" or (np.array(extremes).astype(dtype) != extremes).any():
            dtype = np.dtype(np.int32)
        fields[self._field] = (codes if self._signed else codes.clip(0)).astype(dtype)
        if self._earlier is not None and self._source is not None:
            fields[self._earlier] = part.chunk.fields[self._source]
            if self._source != self._field:
                del fields[self._source]
        if self._confidence is not None:
            fields[self._confidence] = confidence.astype(np.float32)
        return replace(part.chunk, fields=fields)


def _unused(name: str, taken: Sequence[str]) -> str:
    lowered = {field.lower() for field in taken}
    names = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
    return next(candidate for candidate in names if candidate.lower() not in lowered)
