"""The compiled loops against NumPy and SciPy, and the threads that run them."""

import io
import subprocess
import sys
import threading

import numpy as np
import pytest
from scipy import ndimage

from pointdata import PointCloud
from pointdata.datasets import ScanFraming
from pointdata.datasets.scans import cells, compute, ground, scan
from pointdata.datasets.scans.lattice import Lattice, group
from pointdata.datasets.scans.records import Records
from pointdata.datasets.scans.survey import Survey


def test_importing_compiles_nothing():
    code = "import sys, pointdata.datasets.scans.dataset; assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_map_keeps_the_order_and_reads_only_a_little_ahead():
    taken, second_done = [], threading.Event()

    def work(item):
        assert item or second_done.wait(60)
        second_done.set()
        return -item

    items = (taken.append(item) or item for item in range(50))
    for item, result in enumerate(compute.ordered_map(work, items, 4, lambda _: scan.CHUNK)):
        assert result == -item
        assert len(taken) <= item + 4
    assert item == 49


def test_an_error_in_the_map_reaches_the_caller_and_ends_its_threads():
    before = set(threading.enumerate())
    with pytest.raises(ZeroDivisionError):
        list(compute.ordered_map(lambda item: 1 / item, range(-5, 50), 4, abs))
    assert set(threading.enumerate()) <= before


def test_narrowing_rounds_as_numpy_does():
    exact = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float64)
    ties = (exact + np.r_[exact[1:], 65536]) / 2
    rare = [np.inf, np.nan, 1e300, 1e-300, 5e-324, 65536, 1e5]
    values = np.r_[exact, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), rare]
    values = np.column_stack([values, -values])
    compute.narrow(values, got := np.empty(values.shape, np.uint16))
    with np.errstate(over="ignore"):
        assert np.array_equal(got, values.astype(np.float16).view(np.uint16))


@pytest.mark.parametrize("in_memory", [0, 7, 10, 100])
def test_records_are_one_array_across_memory_and_file(in_memory):
    records, want = Records(io.BytesIO(), np.int32, in_memory), np.arange(30)
    assert [records.append(part) for part in np.split(want, 3)] == [0, 10, 20]
    want[5:12] *= -1
    records.write(5, want[5:12])
    assert np.array_equal(records.read((20, 10), (3, 0), (0, 20)), np.roll(want, 10))


@pytest.mark.parametrize("spread", [1, 10**6])
def test_grouping_is_a_stable_sort(spread):
    x, y = np.random.default_rng(0).integers(-4, 5, (2, 100)) * spread
    order, runs = group(x, y)
    assert list(runs) == sorted(set(zip(x, y, strict=True)))
    for (i, j), (start, count) in runs.items():
        assert np.array_equal(order[start : start + count], np.flatnonzero((x == i) & (y == j)))


def raster(shape):
    rng = np.random.default_rng(0)
    floor = rng.normal(size=shape) - 9 * (rng.random(shape) < 0.02)
    return np.where(rng.random(shape) < 0.3, np.inf, floor)


@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (37, 5), (50, 71)])
@pytest.mark.parametrize("radius", [1, 3, 11, 32])
def test_the_lowest_nearby_is_scipys(shape, radius):
    floor, got = raster(shape), np.empty(shape)
    ground._minus_lowest(floor, np.isfinite(floor), radius, got)
    want = ndimage.minimum_filter(floor, 2 * radius + 1, mode="constant", cval=np.inf)
    assert np.array_equal(-got, want)


def test_pits_are_those_of_a_plain_count():
    floor = raster((40, 53))
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(floor, 8, constant_values=np.inf), (17, 17)
    )
    low = (windows <= floor[..., None, None] + 2).sum((2, 3))
    want = np.isfinite(floor) & (low <= 6) & (np.isfinite(windows).sum((2, 3)) > 8 * low)
    assert want.any()
    assert np.array_equal(ground.pits(floor), want)


def test_heights_are_above_scipys_interpolation():
    rng = np.random.default_rng(0)
    (terrain, lowest), low = rng.normal(size=(2, 6, 9)), np.array([2, 3])
    pos = rng.integers([20, 30, -500], [80, 120, 500], (999, 3), np.int32)
    cells._above(pos, 10, low, terrain, lowest, got := np.empty((999, 2)))
    place = (pos[:, :2] / 10 - low).T
    level = ndimage.map_coordinates(terrain, place - 0.5, order=1, mode="nearest")
    below = np.column_stack([level, lowest[tuple(place.astype(int))]])
    np.testing.assert_allclose(got, (pos[:, 2:] - below * 10) / 48, atol=1e-12)


def test_cells_are_the_means_of_their_points(monkeypatch):
    monkeypatch.setattr(cells, "CHUNK", 200)
    rng, names = np.random.default_rng(0), ("normals", "mark")
    steps = rng.integers([-900, -900, -60], [900, 100, 60], (5000, 3))
    normals, mark = rng.integers(-8, 9, (5000, 3)) / 8, rng.integers(999, size=5000)
    fields = {"nx": normals[:, 0], "ny": normals[:, 1], "nz": normals[:, 2], "mark": mark}
    points, stored = (Records(io.BytesIO(), cells.cell_type(names)) for _ in range(2))
    buckets, cloud = (
        cells.Buckets(Lattice(48, 4), names, [0] * 3, points),
        PointCloud(steps, fields),
    )
    rows = [i + buckets.add(cloud[i : i + 500], Survey(0), np.ones(3)) for i in range(0, 5000, 500)]
    rows, owner = np.concatenate(rows), np.empty(5000, int)
    store = buckets.reduce(stored, lambda at, own: owner.put(rows[at : at + len(own)], own))
    got, offsets = store.read(store.squares, (0, 0))
    _, cell, counts = np.unique(steps // 48, axis=0, return_inverse=True, return_counts=True)
    np.add.at(sums := np.zeros((len(counts), 7)), cell, np.column_stack([steps, normals, mark]))
    want = (sums / counts[:, None])[cell]
    assert len(got) == len(counts)
    assert np.array_equal(offsets[owner], np.floor(want[:, :3]))
    assert np.array_equal(got["bounded"][owner], want[:, 3:6].astype(np.float16))
    assert np.array_equal(got["measures"][owner], want[:, 6:].astype(np.float32))


def test_features_are_scaled_limited_and_never_nan():
    names = ("color", "mark", "height")
    framing = ScanFraming(0.25, 5.0, 256, names, spread={"mark": (1.0, 2.0, 7.0)})
    records = np.zeros(3, cells.cell_type(names))
    records["bounded"] = [[0.5, 0.25, 1], [np.nan] * 3, [0] * 3]
    records["measures"][:, 0], records["heights"] = [4, np.nan, -1e9], [[5, 2], [0, 0], [900, -2]]
    log = np.arcsinh([5, 2, 900]) / 2
    want = [
        [0.5, 0.25, 1, np.arcsinh(1), 0.5, log[0], log[1]],
        [0] * 7,
        [0, 0, 0, -4, 4, log[2], -log[1]],
    ]
    np.testing.assert_allclose(framing.features(records), want, rtol=1e-6)
