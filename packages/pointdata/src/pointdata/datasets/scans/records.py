"""Arrays of records in a file. They are read and written by position, never mapped, so that the
memory in use is only what a caller holds."""

import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike

from pointdata.datasets.cache import cache_folder

_IN_MEMORY_BYTES = 320 << 20
_USUAL_RECORD = 32  # bytes; smaller records accompany such ones, and go to disk with them


class Records:
    """An open binary file, seen as an array of `dtype` that can grow. Threads may share it."""

    def __init__(self, file: IO[bytes], dtype: DTypeLike, in_memory: int = 0) -> None:
        """The first `in_memory` records stay out of the file, and are read without waiting."""
        self._file: Any = file
        self.dtype = np.dtype(dtype)
        self.count = 0
        self._head = np.empty(in_memory * self.dtype.itemsize, np.uint8)
        self._lock = threading.Lock()

    def append(self, records: np.ndarray) -> int:
        """Returns the position of the first."""
        start = self.count
        self.write(start, records)
        return start

    def write(self, start: int, records: np.ndarray) -> None:
        raw = np.ascontiguousarray(records, self.dtype).view(np.uint8)
        head = self._head[start * self.dtype.itemsize :][: len(raw)]
        head[:] = raw[: len(head)]
        with self._lock:
            if len(head) < len(raw):
                self._seek(start)
                self._file.write(raw[len(head) :].data)
            self.count = max(self.count, start + len(records))

    def read(self, *runs: tuple[int, int]) -> np.ndarray:
        """The records of each (start, count), one run after another."""
        records = np.empty(sum(count for _, count in runs), self.dtype)
        at = 0
        for start, count in runs:
            raw = records[at : (at := at + count)].view(np.uint8)
            head = self._head[start * self.dtype.itemsize :][: len(raw)]
            raw[: len(head)], rest = head, raw[len(head) :]
            if len(rest):
                with self._lock:
                    self._seek(start)
                    if self._file.readinto(rest.data) != len(rest):
                        raise OSError(f"a file in {cache_folder()} was cut short while in use")
        return records

    def _seek(self, start: int) -> None:
        self._file.seek(max(start * self.dtype.itemsize - len(self._head), 0))


@contextmanager
def scratch(dtype: DTypeLike, expected: int) -> Iterator[Records]:
    """Room for about `expected` records that vanishes with the block, or with the process.

    Unless small, it lies in the cache folder, for the system's temporary one is often memory.
    """
    if expected * max(np.dtype(dtype).itemsize, _USUAL_RECORD) < _IN_MEMORY_BYTES:
        with tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES // 2) as overflow:
            yield Records(overflow, dtype, expected)
    else:
        cache_folder().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=cache_folder()) as large:
            yield Records(large, dtype)
