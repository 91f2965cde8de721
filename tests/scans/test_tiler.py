"""The store and the tiles against plain in-memory oracles, with stand-ins for a network."""

import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import pointdata
from pointdata import PointCloud
from pointdata.datasets import Sample, ScanFraming
from pointdata.datasets.scans import cells, records, scan
from pointdata.datasets.scans.survey import survey
from pointinfer.tiling import label_scene
from pointinfer.voting import Framed, vote

FRAMING = ScanFraming(0.25, 5.0, 256, ("mark", "height"), spread={"mark": (0.0, 0.0, 3.0)})


def tiled(points, network, decide, framing=FRAMING, votes=1):
    source = scan.Scan(points)
    found = survey(source, None, framing.inputs)
    return label_scene(source, found, [], framing, lambda s: map(network, s), decide, votes)


def echo(sample):
    return np.sinh(sample.features[:, :1])


def as_class(logits):
    return np.rint(logits[:, 0]), np.ones(len(logits))


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(0, 99), st.integers(1, 300), st.sampled_from([3, 12, 60]), st.integers(1, 2))
def test_every_point_gets_its_own_cells_label(seed, count, side, votes):
    rng = np.random.default_rng(seed)
    sites = rng.integers(side, size=(count, 3))  # repeats are duplicates
    pos, mark = sites * 0.7 - 20, sites @ [1, 2, 3] % 7
    pos[lost := rng.random(count) < 0.1, rng.integers(3)] = np.nan
    with pytest.MonkeyPatch.context() as patch:
        for module in (scan, cells):
            patch.setattr(module, "CHUNK", 50)
        parts = list(tiled(PointCloud(pos, {"mark": mark}), echo, as_class, votes=votes))
    assert np.array_equal(np.concatenate([p.classes for p in parts]), np.where(lost, -1, mark))


@pytest.mark.parametrize("far", [1e7, -1e12, 3e38, -1e300])
def test_a_distant_stray_costs_nothing(far):
    pos = np.random.default_rng(0).permutation(np.indices((20, 20, 1)).reshape(3, -1).T) * 1.0
    mark = pos[:, 0] % 5
    pos[0] = far
    [part] = tiled(PointCloud(pos, {"mark": mark}), echo, as_class)
    assert np.array_equal(part.classes, mark)


@pytest.mark.parametrize("count", [1, 5])
def test_low_noise_does_not_sink_the_ground(count):
    pos = np.indices((40, 40, 1)).reshape(3, -1).T * 0.25
    noise = np.arange(count) * 82 + 615
    pos[noise, 2] = -10
    for column in (1, 2, 3):  # the features of height
        [part] = tiled(
            PointCloud(pos, {"mark": pos[:, 0]}),
            lambda sample, column=column: sample.features[:, [column]],
            lambda logits: (np.zeros(len(logits)), logits[:, 0]),
        )
        assert np.abs(np.delete(part.confidence, noise)).max() < 0.01
        assert (part.confidence[noise] < -1).all()


def test_strays_are_drawn_in_and_a_mast_is_not():
    pos = np.random.default_rng(0).uniform(0, 5, (2000, 3)) * [1, 1, 0]
    pos[:50, 2], pos[50:53, 2] = np.linspace(0, 20, 50), [900, 500, -80]
    sample = Sample(pos, np.zeros((len(pos), 0), np.float32), np.zeros(len(pos), np.int64))
    z = FRAMING.framed(sample, np.zeros(2)).pos[:, 2] * FRAMING.size / 2
    assert np.allclose(z[:50], pos[:50, 2])
    assert -2.6 < z.min() < 0
    assert 20 < z.max() < 22.6


def test_tiles_blend_without_a_step():
    """Each tile answers with a constant of its own, the worst case for a seam."""
    pos = np.indices((160, 40, 1)).reshape(3, -1).T * 0.25
    rng = np.random.default_rng(0)
    [part] = tiled(
        PointCloud(pos, {"mark": pos[:, 0]}),
        lambda sample: np.full((len(sample.pos), 1), rng.integers(2), np.float32),
        lambda logits: (np.zeros(len(logits)), logits[:, 0]),
    )
    field = part.confidence.reshape(160, 40)
    assert np.ptp(field) == 1
    assert max(np.abs(np.diff(field, axis=axis)).max() for axis in (0, 1)) < 0.3


def test_crowded_tiles_are_split_and_still_cover_every_point():
    pos = np.random.default_rng(0).uniform(0, 9, (20_000, 3))
    sample = Sample(pos, np.zeros((len(pos), 0), np.float32), np.zeros(len(pos), np.int64))
    weight = np.zeros(len(pos))
    for view in ScanFraming(0.1, 5.0, 256).cover(sample):
        assert len(view.rows) <= 4 * 256
        assert np.abs(view.sample.pos[:, :2]).max() < 1.01
        weight[view.rows] += view.blend
    assert weight.min() >= 0.24


def test_memory_does_not_follow_the_size_of_a_shuffled_file(monkeypatch, scene):
    monkeypatch.setattr(records, "_IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(scan, "CHUNK", 10_000)
    framing = ScanFraming(0.25, 15.0, 2048, ("intensity",), spread={"intensity": (0.0, 0.0, 900.0)})
    peaks = []
    for side in (100, 100, 250):  # the first pass pays for imports
        pointdata.write("a.las", scene(side=side))
        tracemalloc.start()
        count = sum(
            len(p.chunk) for p in tiled(pointdata.open("a.las").path, echo, as_class, framing)
        )
        peaks.append((count, tracemalloc.get_traced_memory()[1]))
        tracemalloc.stop()
    (few, small), (many, large) = peaks[1:]
    assert (large - small) / (many - few) < 12  # bytes a point; its coordinates alone take 24


def test_threads_and_the_place_of_the_scratch_change_nothing(monkeypatch, scene):
    monkeypatch.setattr(scan, "CHUNK", 3000)
    cloud, results = scene(side=60), []
    cloud = cloud.with_fields({"mark": cloud.pos[:, 0] % 3})
    for threads, room in [(1, 2**30), (5, 2**30), (5, 0)]:
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        monkeypatch.setattr(records, "_IN_MEMORY_BYTES", room)
        parts = tiled(
            cloud,
            lambda sample: sample.features + sample.pos[:, :1],
            lambda logits: (logits.argmax(1), logits.sum(1)),
            votes=2,
        )
        results.append(np.concatenate([np.column_stack(part[1:]) for part in parts]))
    assert all(np.array_equal(result, results[0]) for result in results)


def test_tiles_of_all_sizes_reach_the_network_in_few_shapes():
    shapes = set()

    class Recorder(torch.nn.Linear):
        def forward(self, pos, features, **options):
            shapes.add(pos.shape[1])
            return pos

    tiles = [
        Sample(np.full((n, 3), n), np.zeros((n, 0), np.float32), np.zeros(n, np.int64))
        for n in range(2049, 4096, 20)
    ]
    for tile, logits, _ in vote(Recorder(1, 1), Framed(), tiles, batch_points=8192):
        assert np.array_equal(logits, tile.pos)
    assert len(shapes) <= 8
