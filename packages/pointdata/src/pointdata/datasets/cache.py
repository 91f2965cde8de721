"""Slow sources, parsed once into one HDF5 file in the user's cache folder."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pointdata.datasets.sources import open_h5, reading, stamp
from pointdata.errors import DataError
from pointdata.files import atomic_write

Arrays = dict[str, NDArray[Any]]
Parsed = Iterable[tuple[str, Arrays]]

_VERSION = 1  # part of the file's name: raise it when a parser's output changes
_CHUNK_ROWS = 4096
_WRITE_ROWS = 1 << 19
_LAYOUT = "the cache of unchanged sources; open the data set again to rebuild it"


def cache_folder() -> Path:
    """`LPN_CACHE` if it is set, else the platform's place for caches."""
    from platformdirs import user_cache_path

    folder = os.environ.get("LPN_CACHE") or user_cache_path("lean-point-networks", False)
    return Path(folder).expanduser().absolute()


def content_digest(files: Sequence[Path], layout: str) -> str:
    """A digest of the files' names and bytes, which a copy of the data shares. It is remembered
    until a file changes."""
    from tqdm import tqdm

    key = hashlib.sha256(os.fsencode("\n".join([stamp(files, layout), *map(str, files)])))
    memo = cache_folder() / f"{key.hexdigest()[:32]}.sha256"
    with suppress(OSError):
        return memo.read_bytes().hex()
    digest = hashlib.sha256()
    for path in tqdm(files, "Fingerprinting", leave=False, disable=None, unit="file", delay=1):
        with reading(path, layout), path.open("rb") as file:
            digest.update(os.fsencode(path.name) + hashlib.file_digest(file, "sha256").digest())
    with suppress(OSError), atomic_write(memo) as temporary:  # without a memo it is only slower
        temporary.write_bytes(digest.digest())
    return digest.hexdigest()


class Cache:
    """Named samples, each some arrays with one row a point. It can be pickled and forked, since
    each process opens the file for itself.

    `parse` runs only if `sources` changed since the last time, and yields `total` samples.
    """

    def __init__(
        self,
        root: Path,
        sources: Sequence[Path],
        layout: str,
        parse: Callable[[], Parsed],
        total: int | None = None,
    ) -> None:
        owner = hashlib.sha256(os.fsencode(root.resolve())).hexdigest()[:16]
        name = f"{owner}-{_VERSION}-{stamp(sources, layout)[:16]}.h5"
        self.path = cache_folder() / name
        self._opened: dict[int, dict[str, Any]] = {}  # the columns, by process
        try:
            self._read_index()
        except DataError:
            self._build(parse(), f"Parsing {root.name}", total)
            self._read_index()
            for stale in set(self.path.parent.glob(f"{owner}-*.h5")) - {self.path}:
                with suppress(OSError):
                    stale.unlink()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_opened": {}}

    def __getitem__(self, name: str) -> Arrays:
        import h5py

        rows, process = self.rows[name], os.getpid()
        with reading(self.path, _LAYOUT):
            if process not in self._opened:  # opening takes far longer than reading a shape
                points = h5py.File(self.path, "r", locking=False)["points"]
                self._opened[process] = {key: points[key] for key in self.keys}
            return {key: column[rows] for key, column in self._opened[process].items()}

    def _read_index(self) -> None:
        with open_h5(self.path, _LAYOUT) as file:
            bounds = file["bounds"][:].tolist()
            self.rows = dict(
                zip(file["names"].asstr("utf-8")[:], map(slice, bounds, bounds[1:]), strict=True)
            )
            self.keys: list[str] = list(file["points"])
            self.digest: str = file.attrs[
                "digest"
            ]  # of the content, so a copy of the data shares it

    def _build(self, samples: Parsed, title: str, total: int | None) -> None:
        import h5py
        from tqdm import tqdm

        try:
            with (
                atomic_write(self.path) as temporary,
                h5py.File(temporary, "w", locking=False) as file,
                tqdm(samples, title, total, leave=False, disable=None, unit="sample") as progress,
            ):
                _write(file, progress)
        except OSError as error:
            raise DataError(
                f"Cannot write the cache in {self.path.parent}: {error}. "
                "Set LPN_CACHE to a writable folder with free space."
            ) from error


def _write(file: Any, samples: Parsed) -> None:
    group = file.create_group("points")
    waiting: dict[str, list[NDArray[Any]]] = defaultdict(list)
    names, bounds, digest, written = [], [0], hashlib.sha256(), 0
    for name, arrays in samples:
        names.append(name)
        bounds.append(bounds[-1] + len(arrays["pos"]))
        digest.update(name.encode())
        for key, array in arrays.items():
            waiting[key].append(array)
            digest.update(array.tobytes())
        if bounds[-1] - written >= _WRITE_ROWS:
            _append(group, waiting)
            written = bounds[-1]
    _append(group, waiting)
    file["names"] = np.array([name.encode() for name in names], bytes)
    file["bounds"] = bounds
    file.attrs["digest"] = digest.hexdigest()


def _append(group: Any, waiting: dict[str, list[NDArray[Any]]]) -> None:
    """Move the `waiting` arrays to the end of their columns."""
    for key, arrays in waiting.items():
        rows = np.concatenate(arrays)
        if key not in group:
            width = rows.shape[1:]
            options = {"maxshape": (None, *width), "chunks": (_CHUNK_ROWS, *width)}
            group.create_dataset(key, (0, *width), rows.dtype, **options)
        column, start = group[key], len(group[key])
        column.resize(start + len(rows), axis=0)
        column[start:] = rows
    waiting.clear()
