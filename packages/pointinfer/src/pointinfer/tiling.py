"""Labelling a scene of any size: its cells are stored on disk and labelled a tile at a time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
import torch
from tqdm import tqdm

from pointdata import PointCloud
from pointdata.datasets import Sample, ScanFraming
from pointdata.datasets.scans.cells import Buckets, Cells, Dealt, cell_type
from pointdata.datasets.scans.compute import bits, halves, kernel, narrow, ordered_map
from pointdata.datasets.scans.lattice import Key, around
from pointdata.datasets.scans.records import scratch
from pointdata.datasets.scans.scan import Scan
from pointdata.datasets.scans.survey import Survey

# Maps network inputs to their (n, classes) logits, in order. It may read ahead.
Network = Callable[[Iterable[Sample]], Iterator[np.ndarray]]
# Maps (n, classes) mean logits to (n,) classes and their (n,) probabilities, on any thread.
Decide = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


class Labelled(NamedTuple):
    """Consecutive points of a scan."""

    chunk: PointCloud
    classes: np.ndarray  # (n,) int64 class indices; -1 where a coordinate is not finite
    confidence: np.ndarray  # (n,) float32; 0 where the class is -1


class _Tile(NamedTuple):
    square: Key
    rows: np.ndarray  # they count through the cells of the squares around it
    blend: np.ndarray


def progress_bar(title: str, total: int) -> tqdm:
    return tqdm(
        desc=title, total=total, unit="pt", unit_scale=True, leave=False, disable=None, delay=1
    )


def label_scene(
    scan: Scan,
    found: Survey,
    context: Iterable[tuple[PointCloud, Survey]],
    framing: ScanFraming,
    network: Network,
    decide: Decide,
    votes: int,
) -> Iterator[Labelled]:
    """Every point of `scan` with its cell's label, in order. `context` holds points around it.

    Memory holds a few chunks, a row of tiles and four bytes for each cell. `network` is called on
    this thread, while as many others as torch uses cut the next tiles.
    """
    record, units = cell_type(framing.inputs), framing.units(found)
    threads = torch.get_num_threads()
    with ExitStack() as stack:
        points, stored, rows, owners = (
            stack.enter_context(scratch(dtype, found.finite))
            for dtype in (record, record, np.int32, np.int64)
        )
        buckets = Buckets(framing.lattice, framing.inputs, found.low, points)
        stretches = []

        def deal(chunk: PointCloud) -> tuple[Dealt, int]:
            return buckets.deal(chunk, found, units), len(chunk)

        with progress_bar("Sorting", len(scan)) as bar:
            for dealt, count in ordered_map(deal, scan.chunks(), threads, len):
                stretches.append((rows.append(buckets.store(dealt)), len(dealt.rows)))
                bar.update(count)
        for chunk, theirs in context:
            buckets.add(chunk, theirs, units)
        own = np.zeros(points.count, bool)  # which cells hold a point of the scan itself

        def assign(start: int, cells: np.ndarray) -> None:
            if start < rows.count:
                owners.write(start, cells)
                own[cells] = True

        with progress_bar("Gridding", points.count) as bar:
            cells = buckets.reduce(stored, assign, bar.update, threads)
        squares = [
            k for k, (start, n) in sorted(cells.squares.items()) if own[start : start + n].any()
        ]
        classes, confidence = np.zeros(stored.count, np.int16), np.zeros(stored.count, np.float16)

        def settle(item: tuple[Key, np.ndarray]) -> None:
            (start, count), sums = cells.squares[item[0]], item[1]
            part = slice(start, start + count)
            means = np.divide(sums.T[:-1], sums.T[-1], order="C").T  # each class is contiguous
            classes[part], chance = decide(means)
            narrow(chance.astype(np.float64)[:, None], bits(confidence[part, None]))

        blended = _blended(cells, squares, framing, network, votes, threads)
        list(ordered_map(settle, blended, threads, lambda item: len(item[1])))
        with progress_bar("Finishing", len(scan)) as bar:
            for chunk, stretch in zip(scan.chunks(), stretches, strict=True):
                result = Labelled(chunk, np.full(len(chunk), -1), np.zeros(len(chunk), np.float32))
                order, cell = rows.read(stretch), owners.read(stretch)
                _hand_out(order, cell, classes, bits(confidence), halves(), *result[1:])
                yield result
                bar.update(len(chunk))


def _blended(
    cells: Cells,
    squares: list[Key],
    framing: ScanFraming,
    network: Network,
    votes: int,
    threads: int,
) -> Iterator[tuple[Key, np.ndarray]]:
    """The weighted logits, then the weight, of the cells in each of the sorted `squares`, as soon
    as no further tile can reach it."""
    sent: deque[_Tile] = deque()
    waiting, wanted = deque(squares), set(squares)
    sums: dict[Key, np.ndarray] = {}

    def count(key: Key) -> int:
        return cells.squares.get(key, (0, 0))[1]

    def cut(key: Key) -> list[tuple[_Tile, Sample]]:
        records, pos = cells.read(around(key), key, cells.lattice.step)
        tiles = []
        for vote in range(votes):
            for rows, centre, blend in framing.tiles(pos, vote):
                features = framing.features(records.take(rows))
                unlabelled = np.broadcast_to(-1, len(rows))
                piece = Sample(pos.T.take(rows, axis=1).T, features, unlabelled)
                tiles.append((_Tile(key, rows, blend), framing.framed(piece, centre, vote)))
        return tiles

    def samples() -> Iterator[Sample]:
        for tiles in ordered_map(cut, squares, threads, lambda key: votes * count(key)):
            for tile, sample in tiles:
                sent.append(tile)
                yield sample

    def finished() -> tuple[Key, np.ndarray]:
        bar.update(count(key := waiting.popleft()))
        return key, sums.pop(key)

    with progress_bar("Labelling", sum(map(count, squares))) as bar:
        for logits in network(samples()):
            tile = sent.popleft()
            while (waiting[0][0] + 1, waiting[0][1] + 1) < tile.square:  # its last neighbour
                yield finished()
            members, width = list(around(tile.square)), logits.shape[1] + 1
            for key in wanted.intersection(members).difference(sums):
                sums[key] = np.zeros((count(key), width), np.float32)
            unwanted = np.empty((0, width), np.float32)
            starts = np.cumsum([0, *map(count, members)])
            totals = tuple(sums.get(key, unwanted) for key in members)
            _add_tile(np.ascontiguousarray(logits, np.float32), *tile[1:], starts, totals)
        while waiting:
            yield finished()


@kernel("f4[:, ::1], i8[::1], f4[::1], i8[::1]", "UniTuple(f4[:, ::1], 9)")
def _add_tile(
    logits: np.ndarray,
    rows: np.ndarray,
    blend: np.ndarray,
    starts: np.ndarray,
    totals: tuple[np.ndarray, ...],
) -> None:
    """Add to the `totals` of the squares whose rows begin at `starts`, unless these are empty."""
    i, classes = 0, logits.shape[1]
    while i < len(rows):
        square = 0
        while starts[square + 1] <= rows[i]:
            square += 1
        total, first, end = totals[square], starts[square], starts[square + 1]
        while i < len(rows) and first <= rows[i] < end:
            if len(total):
                row, weight = rows[i] - first, blend[i]
                for k in range(classes):
                    total[row, k] += logits[i, k] * weight
                total[row, classes] += weight
            i += 1


@kernel("i4[::1], i8[::1], i2[::1], u2[::1], f4[::1]", "i8[::1], f4[::1]")
def _hand_out(
    rows: np.ndarray,
    cells: np.ndarray,
    cell_classes: np.ndarray,
    cell_confidence: np.ndarray,
    floats: np.ndarray,
    classes: np.ndarray,
    confidence: np.ndarray,
) -> None:
    for i, row in enumerate(rows):
        classes[row], confidence[row] = cell_classes[cells[i]], floats[cell_confidence[cells[i]]]
