"""A file or a cloud, read a chunk at a time."""

import logging
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from pointdata.cloud import PointCloud
from pointdata.errors import DataError
from pointdata.formats import names
from pointdata.formats.folders import clouds_and_notes
from pointdata.formats.reading import Reader
from pointdata.formats.registry import is_text

CHUNK = 1_000_000
UNNAMED = re.compile(r"column\d+")
_MAX_UNNAMED_CLASSES = 64
_MAX_NAMED_NOTES = 5

logger = logging.getLogger(__name__)


class Scan:
    """Gives files and clouds in memory one face."""

    def __init__(self, points: Path | PointCloud, columns: str | None = None) -> None:
        self.points = points if isinstance(points, PointCloud) else _opened(points, columns)
        self.name = "the cloud" if isinstance(points, PointCloud) else str(points)
        self.fields = list(self.points.fields)
        self.source = self.points.source

    def __len__(self) -> int:
        return len(self.points)

    def chunks(self) -> Iterator[PointCloud]:
        """The points in order, from the start on every call."""
        if isinstance(self.points, Reader):
            return self.points.chunks(CHUNK)
        return (self.points[start : start + CHUNK] for start in range(0, len(self), CHUNK))

    def whole(self) -> PointCloud:
        return self.points.read() if isinstance(self.points, Reader) else self.points

    @property
    def has_unnamed_columns(self) -> bool:
        return any(map(UNNAMED.fullmatch, self.fields))

    @property
    def header(self) -> list[str] | None:
        """The names above a text file's rows, as typed."""
        return self.source.header.header if self.source.format == "text" else None

    def has(self, field: str) -> bool:
        """Whether a field has this name, in any spelling."""
        return names.plain(field) in map(names.plain, self.fields)

    def label_field(self, wanted: str | None = None, codes: Collection[int] = ()) -> str | None:
        """The field `wanted`, else the one with a usual name, else a last column without a name
        that holds a few whole numbers, all among `codes` if given. None if there are no labels."""
        if wanted is not None and not self.has(wanted):
            return None
        try:
            found = self.points.label_field(wanted)
        except DataError as error:
            raise DataError(f"{error} with --label-field") from error
        if found is None and self.fields and UNNAMED.fullmatch(self.fields[-1]) and len(self):
            values = next(self.chunks()).fields[self.fields[-1]]
            if values.dtype.kind in "iuf":
                distinct = np.unique(values[np.isfinite(values)])
                few = 0 < len(distinct) <= _MAX_UNNAMED_CLASSES and not (distinct % 1).any()
                if few and (not codes or set(distinct[distinct >= 0].tolist()) <= set(codes)):
                    return self.fields[-1]
        return found


def cloud_files(root: Path) -> list[Path]:
    """As `list_files`, without a folder's tables of words, such as a legend. What is left
    out is logged, since a damaged cloud looks the same."""
    clouds, notes = clouds_and_notes(root, (".txt", ".csv", ".tsv"))
    if notes:
        named = ", ".join(str(path.relative_to(root)) for path in notes[:_MAX_NAMED_NOTES])
        more = "..." if len(notes) > _MAX_NAMED_NOTES else "."
        logger.warning(f"Leaving out {len(notes):,} text file(s) without points: {named}{more}")
    return clouds


def _opened(path: Path, columns: str | None) -> Reader:
    """`columns` are for a whole folder or run, so a file's own header comes first."""
    if columns and is_text(path):
        from pointdata.formats.text import names_its_axes

        with suppress(DataError, OSError):  # reading it will say what is wrong
            columns = None if names_its_axes(path) else columns
    return Reader(path, columns)


def unlabelled_columns(columns: str, label_field: str | None) -> str:
    """`columns` without the one for labels."""
    listed = columns.replace(",", " ").split()
    labels = [label_field] if label_field else names.label_candidates(listed)
    return ",".join(name for name in listed if name not in labels)


def finite_rows(pos: np.ndarray) -> np.ndarray | slice:
    """An index of the rows whose coordinates are all finite."""
    finite = np.isfinite(pos)
    return slice(None) if finite.all() else finite.all(axis=1)


def bounds(pos: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and highest value of each column. Faster than reducing along axis 0."""
    return np.array([axis.min() for axis in pos.T]), np.array([axis.max() for axis in pos.T])
