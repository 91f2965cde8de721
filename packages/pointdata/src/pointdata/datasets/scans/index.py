"""What is known about a training file, kept in the cache folder until the file changes.

Every result is a file of its own that appears whole, so an interrupted build loses one at most.
"""

import hashlib
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from pointdata.datasets.cache import cache_folder
from pointdata.datasets.options import DataOptions
from pointdata.datasets.scans import sizing
from pointdata.datasets.scans.cells import Buckets, Cells, cell_type
from pointdata.datasets.scans.framing import ScanFraming
from pointdata.datasets.scans.lattice import PATCHES_PER_SQUARE, Key
from pointdata.datasets.scans.records import Records, scratch
from pointdata.datasets.scans.scan import Scan
from pointdata.datasets.scans.survey import Survey, survey
from pointdata.errors import DataError
from pointdata.files import atomic_write, remove_leftovers
from pointdata.formats.folders import companions
from pointdata.formats.registry import blame

_VERSION = 4  # raise it when what is stored changes


@dataclass(frozen=True)
class Index:
    """A file's cells. It holds nothing open, so it can be pickled."""

    path: Path
    framing: ScanFraming
    squares: dict[Key, tuple[int, int]]
    patches: np.ndarray  # (P, 4): a patch's x and y, a code, and how many of its cells have it

    @contextmanager
    def open(self) -> Iterator[Cells]:
        with blame(self.path), self.path.open("rb") as file:
            records = Records(file, cell_type(self.framing.inputs))
            yield Cells(self.framing.lattice, records, self.squares)


class TrainingFile:
    """Surveys, measures and indexes a file, each once."""

    def __init__(self, path: Path, options: DataOptions, wanted: tuple[str, ...]) -> None:
        self.path, self._options, self._wanted = path, options, wanted
        self._sources = [path, *companions(path)]
        with blame(path):
            stats = [source.stat() for source in self._sources]
        self._folder = cache_folder() / "scans" / _digest(os.fsdecode(path.resolve()))
        self._stamp = _digest(_VERSION, [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in stats])
        self._reading = options.columns, options.label_field, options.unit, wanted
        for stale in self._folder.glob("*"):
            if self._stamp not in stale.name:
                with suppress(OSError):
                    stale.unlink()

    @cached_property
    def survey(self) -> Survey:
        def compute() -> dict[str, Any]:
            scan = self._scan()
            label_field = scan.label_field(self._options.label_field)
            return asdict(survey(scan, label_field, self._wanted, self._options.unit))

        return Survey(**self._remembered(compute, "survey"))

    @cached_property
    def digest(self) -> str:
        """Of the file's bytes, so a copy shares it."""

        def compute() -> str:
            digests = []
            for source in self._sources:
                with blame(source), source.open("rb") as file:
                    digests.append(hashlib.file_digest(file, "sha256").hexdigest())
            return _digest(digests)

        return self._remembered(compute, "digest")

    def sizes(self, units: np.ndarray, *asked: Any) -> list[list[float]]:
        """As `sizing.measure`, which takes `asked`."""

        def compute() -> list[list[float]]:
            return sizing.measure(self._scan(), self.survey, units, *asked)

        return self._remembered(compute, "sizes", units.tolist(), asked)

    def index(self, framing: ScanFraming) -> Index:
        units, lattice = framing.units(self.survey), framing.lattice
        path = self._path(".cells", asdict(lattice), framing.inputs, units.tolist())
        size = cell_type(framing.inputs).itemsize
        with suppress(OSError, ValueError, EOFError), path.with_suffix(".table").open("rb") as file:
            rows, patches = np.load(file), np.load(file)
            if path.stat().st_size == rows[:, 3].sum() * size:
                squares = {(x, y): (start, count) for x, y, start, count in rows.tolist()}
                return Index(path, framing, squares, patches)
        with self._storing(path) as temporary, temporary.open("wb+") as file:
            cells = self._build(framing, Records(file, cell_type(framing.inputs)))
            patches = _patches(cells)
        with self._storing(path.with_suffix(".table")) as temporary, temporary.open("wb") as file:
            np.save(file, np.array([(*key, *run) for key, run in cells.squares.items()], np.int64))
            np.save(file, patches)
        return Index(path, framing, cells.squares, patches)

    def _build(self, framing: ScanFraming, into: Records) -> Cells:
        found = self.survey
        with scratch(into.dtype, found.finite) as points:
            buckets = Buckets(framing.lattice, framing.inputs, found.low, points)
            for chunk in self._scan().chunks():
                buckets.add(chunk, found, framing.units(found), found.label_field)
            return buckets.reduce(into)

    def _scan(self) -> Scan:
        return Scan(self.path, self._options.columns)

    def _path(self, suffix: str, *key: Any) -> Path:
        return self._folder / f"{self._stamp}-{_digest(self._reading, key)}{suffix}"

    def _remembered(self, compute: Callable[[], Any], *key: Any) -> Any:
        path = self._path(".json", key)
        with suppress(OSError, ValueError):
            return json.loads(path.read_bytes())
        result = compute()
        with self._storing(path) as temporary:
            temporary.write_text(json.dumps(result), encoding="utf-8")
        return result

    @contextmanager
    def _storing(self, path: Path) -> Iterator[Path]:
        from filelock import FileLock

        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with FileLock(self._folder / f"{self._stamp}.lock"):
                remove_leftovers([path])
                with atomic_write(path) as temporary:
                    yield temporary
        except OSError as error:
            raise DataError(
                f"Cannot write the index of {self.path} in {cache_folder()}: {error}. "
                "Set LPN_CACHE to a writable folder with free space."
            ) from error


def _patches(cells: Cells) -> np.ndarray:
    tables, side = [np.empty((0, 4), np.int64)], PATCHES_PER_SQUARE
    for key in cells.squares:
        records, steps = cells.read([key], key)
        x, y = (steps[:, :2] // cells.lattice.patch).astype(np.int64).T
        packed = (records["code"].astype(np.int64) * side + x) * side + y
        kinds, counts = np.unique(packed[records["code"] >= 0], return_counts=True)
        x, y = kinds // side % side + key[0] * side, kinds % side + key[1] * side
        tables.append(np.column_stack([x, y, kinds // side**2, counts]))
    return np.concatenate(tables)


def _digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:16]
