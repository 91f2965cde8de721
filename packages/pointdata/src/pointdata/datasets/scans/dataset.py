"""A folder of labelled scans, or one file, as a data set."""

import hashlib
import logging
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from pointdata.datasets.base import Dataset, Sample, Schema
from pointdata.datasets.options import DataOptions
from pointdata.datasets.scans import choices, inputs
from pointdata.datasets.scans.cells import Cells
from pointdata.datasets.scans.codes import Rules, count_codes, roles_table, unlabelled_codes
from pointdata.datasets.scans.framing import ScanFraming
from pointdata.datasets.scans.holdout import Side, hold_out
from pointdata.datasets.scans.index import Index, TrainingFile
from pointdata.datasets.scans.lattice import PATCHES_PER_SQUARE, Key, around
from pointdata.datasets.scans.scan import Scan, cloud_files
from pointdata.datasets.scans.survey import Survey
from pointdata.errors import DataError
from pointdata.formats.folders import list_files
from pointdata.formats.names import listed

# An epoch has as many crops as the labelled cells would fill, within these bounds.
_EPOCH_CROPS = (64, 2048)
_LOADED_CELLS = 600_000  # over all that is held out, so that validation is quick at any size
_MAX_WEIGHT = 4.0

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Part:
    """A file, or one side of it."""

    file: str
    survey: Survey
    index: Index
    unlabelled: tuple[int, ...]
    side: Side | None
    patches: np.ndarray  # (P, 4): x, y, class and count


class Scans(Dataset):
    """Samples are files, or the two sides of a file that is cut for validation."""

    kind: ClassVar[str] = "scans"
    layouts: ClassVar[tuple[str, ...]] = ("labelled LAS, LAZ, PLY, PCD, text or array files",)
    log_level: ClassVar[int] = logging.INFO
    framing: ScanFraming

    @staticmethod
    def recognises(root: Path) -> bool:
        return bool(list_files(root))

    def __init__(self, root: Path, options: DataOptions, seed: int = 0) -> None:
        self.root, self._rules = root, Rules.parse(options)
        wanted = choices.named_inputs(options) or inputs.USUAL
        paths = _named_files(root)
        files = {name: TrainingFile(path, options, wanted) for name, path in paths.items()}
        surveys = {name: files[name].survey for name in _progress(files, "Reading")}
        unlabelled = {
            name: unlabelled_codes(str(files[name].path), found, self._rules.code_1)
            for name, found in surveys.items()
        }
        self.las_labels = all(found.las_labels for found in surveys.values() if found.label_field)
        codes, names = self._classes(paths, options, surveys, unlabelled)
        files = {
            name: file
            for name, file in files.items()
            if (self._map(file.survey.codes, 0, codes, unlabelled[name]) >= 0).any()
        }
        if idle := [name for name in surveys if name not in files]:
            logger.log(
                self.log_level,
                f"Leaving out {len(idle):,} file(s) without labels, such as {idle[0]}.",
            )
        self.framing = choices.choose_framing(list(files.values()), options)
        logger.log(self.log_level, choices.describe(self.framing))
        self.schema = Schema(names, codes, inputs.feature_names(self.framing.inputs))
        self._digests = {name: file.digest for name, file in files.items()}
        parts = {}
        for name in _progress(files, "Indexing"):
            index = files[name].index(self.framing)
            patches = index.patches.copy()
            patches[:, 2] = self._map(patches, 2, codes, unlabelled[name])
            if len(patches := patches[patches[:, 2] >= 0]):
                index = replace(index, patches=patches)
                parts[name] = _Part(name, surveys[name], index, unlabelled[name], None, patches)
        self._split(parts, seed)
        trained = np.concatenate([self._parts[name].patches for name in self.splits["train"]])
        counts = np.maximum(np.bincount(trained[:, 2], trained[:, 3], len(codes)), 1)
        # Rare classes are favoured twice, mildly: in where crops fall, and in the loss.
        self._appeal = counts**-0.5
        weights = (counts.max() / counts) ** 0.25
        self.class_weights = np.minimum(weights, _MAX_WEIGHT).astype(np.float32)

    def fingerprint(self) -> str:
        return hashlib.sha256(ascii(sorted(self._digests.items())).encode()).hexdigest()

    def provenance(self) -> dict[str, Any]:
        """For each sample: its file and header, its bounds in that file, and a few points."""
        return {
            name: {
                "file": part.file,
                "header": part.survey.header,
                "box": self._box(part),
                "landmarks": part.survey.landmarks,
            }
            for name, part in self._parts.items()
        }

    def classes_of(self, codes: np.ndarray) -> np.ndarray:
        """The class of each code, or -1 where it has none."""
        return self._rules.classes(codes, self.schema.class_codes, (-1,))

    def crops(self, names: list[str]) -> float:
        """How many crops the labelled cells of these samples would fill."""
        cells = sum(int(self._parts[name].patches[:, 3].sum()) for name in names)
        return cells / self.framing.points

    def epoch(self, names: list[str]) -> list[str]:
        if self.framing.objects:
            return names
        patches = [self._parts[name].patches for name in names]
        crops = np.clip(self.crops(names), *_EPOCH_CROPS)
        appeal = np.array([self._appeal[table[:, 2]] @ table[:, 3] for table in patches])
        repeats = np.maximum(np.rint(crops * appeal / appeal.sum()), 1).astype(int)
        return [name for name, count in zip(names, repeats, strict=True) for _ in range(count)]

    def draw(self, name: str, rng: np.random.Generator) -> Sample:
        part, lattice = self._parts[name], self.framing.lattice
        appeal = np.cumsum(self._appeal[part.patches[:, 2]] * part.patches[:, 3])
        x, y, wanted, _ = part.patches[np.searchsorted(appeal, rng.random() * appeal[-1])].tolist()
        (i, across), (j, along) = divmod(x, PATCHES_PER_SQUARE), divmod(y, PATCHES_PER_SQUARE)
        with part.index.open() as store:
            cells, steps, labels = self._read(part, store, around((i, j)), (i, j))
        rows = np.flatnonzero(labels == wanted)
        anchor = rng.choice(rows[(steps[rows, :2] // lattice.patch == [across, along]).all(axis=1)])
        pos = steps * lattice.step
        rows, centre = self.framing.crop(pos, int(anchor), rng)
        labels = labels[rows]
        features = self.framing.features(cells.take(rows))
        crop = Sample(pos[rows], features, labels, weights=self.class_weights[labels])
        return self.framing.framed(crop, centre)

    def load(self, name: str) -> Sample:
        """The sample's cells. Of a large one, those nearest to where it has the most classes."""
        part = self._parts[name]
        squares, square = np.unique(
            part.patches[:, :2] // PATCHES_PER_SQUARE, axis=0, return_inverse=True
        )
        middle = squares[np.bincount(square, self._appeal[part.patches[:, 2]]).argmax()]
        nearest = squares[np.argsort(np.abs(squares - middle).max(axis=1), kind="stable")]
        keys = [(x, y) for x, y in nearest.tolist()]
        sizes = np.cumsum([part.index.squares[key][1] for key in keys])
        budget = _LOADED_CELLS / len(self.splits.get("val", [name]))
        keys = keys[: max(4, int(np.searchsorted(sizes, budget)))]
        with part.index.open() as store:
            cells, steps, labels = self._read(
                part, store, sorted({near for key in keys for near in around(key)}), keys[0]
            )
        return Sample(steps * self.framing.lattice.step, self.framing.features(cells), labels)

    def coded_heights(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """The file's own code, before any merging, and the height above ground of each cell in the
        sample's labelled squares."""
        part = self._parts[name]
        squares = np.unique(part.patches[:, :2] // PATCHES_PER_SQUARE, axis=0)
        keys = [(x, y) for x, y in squares.tolist()]
        with part.index.open() as store:
            cells, _, _ = self._read(part, store, keys, keys[0])
        return cells["code"], cells["heights"][:, 0].astype(np.float32) * self.framing.grid

    def _read(
        self, part: _Part, store: Cells, keys: Iterable[Key], origin: Key
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The part's cells in some squares, their steps from the square `origin`, and classes."""
        cells, steps = store.read(keys, origin)
        if part.side is not None:
            patches = steps[:, :2] // store.lattice.patch + np.array(origin) * PATCHES_PER_SQUARE
            rows = np.flatnonzero(part.side.holds(patches))
            cells, steps = cells.take(rows), steps.take(rows, axis=0)
        codes = np.ascontiguousarray(cells["code"])
        return cells, steps, self._rules.classes(codes, self.schema.class_codes, part.unlabelled)

    def _map(
        self, table: Any, column: int, codes: tuple[int, ...], unlabelled: tuple[int, ...]
    ) -> np.ndarray:
        """The classes of the codes in a column of a table, which may be empty."""
        found = np.asarray(table)[:, column] if len(table) else np.empty(0, np.int64)
        return self._rules.classes(found, codes, unlabelled)

    def _classes(
        self,
        paths: dict[str, Path],
        options: DataOptions,
        surveys: dict[str, Survey],
        unlabelled: dict[str, tuple[int, ...]],
    ) -> tuple[tuple[int, ...], tuple[str, ...]]:
        """The classes' codes and names. Every code's role is logged first."""
        root, rules = self.root, self._rules
        fields = sorted({found.label_field for found in surveys.values() if found.label_field})
        if not fields:
            first = next(iter(paths.values()))
            raise DataError(
                f"No file in {root} has {options.label_field or 'a label field'}; {first.name} has "
                f"the fields {listed(Scan(first, options.columns).fields)}. Name the one with the "
                "labels with --label-field, or a headerless file's with --columns x,y,z,label."
            )
        counts = count_codes(surveys, unlabelled)
        codes = sorted({rules.class_code(code) for code, labelled in counts if labelled} - {-1})
        names = rules.class_names(codes, las=self.las_labels)
        table = roles_table(counts, rules, dict(zip(codes, names, strict=True)))
        logger.log(
            self.log_level, f"Labels in {listed(fields)} of {len(surveys):,} file(s):\n{table}"
        )
        mentioned = {*rules.names, *rules.merged, *rules.ignored}
        if absent := sorted(mentioned - {code for code, _ in counts}):
            logger.warning(f"No point has the code(s) {', '.join(map(str, absent))}.")
        if len(codes) < 2:
            hint = (
                " In LAS, 0 is unlabelled, and so is 1 in a file with no other class."
                * self.las_labels
            )
            raise DataError(
                f"Training needs two classes or more, and {root} has {len(codes)}.{hint} If the "
                "labels are in another field, name it with --label-field."
            )
        return tuple(codes), names

    def _split(self, parts: dict[str, _Part], seed: int) -> None:
        tables = {name: part.patches for name, part in parts.items()}
        held, self.split_origin = hold_out(tables, len(self.schema.class_codes), seed)
        logger.log(self.log_level, f"Validation: {self.split_origin}.")
        self._parts: dict[str, _Part] = {}
        self.splits = {}
        for name, part in parts.items():
            sides = {"val" if name in held else "train": held.get(name)}
            if side := held.get(name):
                sides["train"] = side.other()
            for split, side in sides.items():
                piece, title = part, name
                if side is not None:
                    piece = replace(part, side=side, patches=part.patches[side.holds(part.patches)])
                    line = (
                        f"{'xy'[side.axis]} {'>=' if side.above else '<'} {self._line(piece):.10g}"
                    )
                    title = f"{name} [{line}]"
                self._parts[title] = piece
                self.splits.setdefault(split, []).append(title)

    def _line(self, part: _Part) -> float:
        assert part.side is not None
        lattice, axis = self.framing.lattice, part.side.axis
        unit = float(self.framing.units(part.survey)[axis])
        return lattice.coordinate(part.side.cut * lattice.patch, part.survey.low[axis], unit)

    def _box(self, part: _Part) -> list[list[float]]:
        """The lowest and the highest x and y of the part's points."""
        low, high = part.survey.low[:2], part.survey.high[:2]
        if part.side is not None:
            line = self._line(part)
            if part.side.above:
                low[part.side.axis] = line
            else:
                high[part.side.axis] = math.nextafter(line, -math.inf)
        return [low, high]


def _named_files(root: Path) -> dict[str, Path]:
    """The clouds by their names within `root`. Tables of text, such as a legend, are not clouds."""
    if root.is_file():
        return {root.name: root}
    paths = cloud_files(root)
    if not paths:
        raise DataError(f"{root} holds no point clouds.")
    return {path.relative_to(root).as_posix(): path for path in paths}


def _progress[T](items: Iterable[T], title: str) -> Iterable[T]:
    from tqdm import tqdm

    return tqdm(items, title, leave=False, disable=None, unit="file", delay=1)
