"""Compiled loops, and threads to run them on. Numba is imported when the first loop is called."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache, wraps
from typing import Any

import numpy as np

from pointdata.datasets.scans import scan

_MAX_THREADS = 8  # more would only queue for the interpreter
_CHUNKS_AHEAD = 3
_ITEMS_AHEAD = 512


def ordered_map[T, U](
    work: Callable[[T], U], items: Iterable[T], threads: int, points: Callable[[T], int]
) -> Iterator[U]:
    """As `map`, with threads that work ahead of the caller by a few chunks' worth of `points`."""
    if threads <= 1:
        yield from map(work, items)
        return
    pool = ThreadPoolExecutor(min(threads, _MAX_THREADS))
    pending: deque[tuple[Future[U], int]] = deque()
    load = 0
    try:
        for item in items:
            pending.append((pool.submit(work, item), size := points(item)))
            load += size
            while load > _CHUNKS_AHEAD * scan.CHUNK or len(pending) > _ITEMS_AHEAD:
                load -= pending[0][1]
                yield pending.popleft()[0].result()
        while pending:
            yield pending.popleft()[0].result()
    finally:
        pool.shutdown(cancel_futures=True)


def kernel[Loop: Callable[..., Any]](reads: str, writes: str = "") -> Callable[[Loop], Loop]:
    """Compile a loop on its first call, for the Numba types of the arguments that it `reads` and
    then of those that it `writes`. It runs without the GIL, and is cached on disk."""

    def decorate(loop: Loop) -> Any:
        compiled = cache(lambda: _compile(loop, reads, writes))
        return wraps(loop)(lambda *arguments: compiled()(*arguments))

    return decorate


def _compile(loop: Callable[..., Any], reads: str, writes: str) -> Any:
    import numba

    def parsed(text: str, readonly: bool) -> Iterator[Any]:
        for kind in numba.core.sigutils.normalize_signature(f"({text},)")[0] if text else ():
            if isinstance(kind, numba.types.Array):  # the fields of records are not aligned
                aligned = kind.layout != "A"
                kind = numba.types.Array(
                    kind.dtype, kind.ndim, kind.layout, readonly, None, aligned
                )
            yield kind

    compiled: Any = numba.njit(nogil=True, error_model="numpy")(loop)
    with suppress(RuntimeError):  # no folder can be written
        compiled.enable_caching()
    compiled.compile((*parsed(reads, True), *parsed(writes, False)))
    compiled.disable_compile()
    return compiled


@cache
def halves() -> np.ndarray:
    """Every float16 as float32, indexed by its `bits`."""
    return np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)


def bits(values: np.ndarray) -> np.ndarray:
    """A view of float16 values for kernels, which know no such type."""
    return values.view(np.uint16)


@kernel("f8[:, :]", "u2[:, :]")
def narrow(values: np.ndarray, out: np.ndarray) -> None:
    """Round to the `bits` of float16 as NumPy does, several times faster."""
    for i in range(len(values)):
        for j in range(values.shape[1]):
            value = values[i, j]
            raw = np.float64(value).view(np.int64)
            exponent = max(int(raw >> 52 & 0x7FF) - 1023, -14)
            if exponent > 15:
                half = 0x7C00 if value == value else 0x7E00
            else:
                scale = np.int64((1033 - exponent) << 52).view(np.float64)  # 2^(10 - exponent)
                half = ((exponent + 14) << 10) + int(np.rint(abs(value) * scale))
            out[i, j] = half | (raw >> 48 & 0x8000)
