import copy
import operator
from dataclasses import replace

import numpy as np
import pytest
import torch

from pointdata import transforms as T
from pointdata.batch import collate
from pointdata.datasets import (
    COLORS,
    NORMALS,
    ColumnFraming,
    Sample,
    ScanFraming,
    Schema,
    ShapeFraming,
    open_dataset,
)
from pointdata.errors import DataError

N = (1, 2, 3)
GEOMETRIC = [T.Normalize(), T.Scale(normals=N), T.Rotate(1, N), T.Flip(0, 1.0, N), T.Shift()]
ALL = [*GEOMETRIC, T.Jitter(), T.ColorJitter(N), T.FeatureDropout(N, 1.0), T.PointDropout(1.0)]


def plane(size):
    """Points of a tilted plane, with one plain feature and then the plane's normal."""
    normal = np.array([1, 2, 2]) / 3
    pos = np.cross(np.random.default_rng(size).normal(size=(size, 3)), normal) + 1
    return Sample(np.float32(pos), np.float32([[7, *normal]] * size), np.arange(size), 2)


def seeded():
    return torch.Generator().manual_seed(0)


@pytest.fixture
def batch():
    return collate([plane(50), plane(30)])


def test_collate_pads_unequal_clouds():
    batch = collate([plane(3), replace(plane(2), weights=np.float32([2, 3]))])
    assert batch.lengths.tolist() == [3, 2]
    assert batch.labels.tolist() == [[0, 1, 2], [0, 1, -1]]
    assert batch.weights.tolist() == [[1, 1, 1], [2, 3, 0]]
    assert batch.category.tolist() == [2, 2]
    np.testing.assert_array_equal(batch.pos[1, :2], plane(2).pos)
    assert all(tensor.is_meta for tensor in vars(batch.to("meta")).values())


def test_collate_leaves_out_what_is_absent():
    bare = Sample(np.zeros((4, 3)), np.zeros((4, 0), np.float32), np.zeros(4, np.int64))
    batch = collate([bare, bare]).to("cpu")
    assert (batch.features, batch.category, batch.weights, batch.lengths) == (None,) * 4
    with pytest.raises(DataError, match="same features"):
        collate([bare, plane(4)])


@pytest.mark.parametrize("transform", ALL, ids=repr)
def test_transforms_are_repeatable_and_touch_neither_input_nor_padding(batch, transform):
    before = copy.deepcopy(batch)
    result = transform(batch, seeded())
    torch.testing.assert_close(vars(batch), vars(before))
    torch.testing.assert_close(vars(result), vars(transform(batch, seeded())))
    assert not (result.pos.equal(batch.pos) and result.features.equal(batch.features))
    assert not result.pos[1, 30:].any()
    assert not result.features[1, 30:].any()
    assert (result.features[0, :, 0] == 7).all()


@pytest.mark.parametrize("transform", ALL, ids=repr)
def test_transforms_run_on_the_batchs_device_with_a_cpu_generator(batch, transform):
    device = "cuda" if torch.cuda.is_available() else "meta"
    assert transform(batch.to(device), seeded()).pos.device.type == device


@pytest.mark.parametrize("transform", GEOMETRIC, ids=repr)
def test_normals_stay_normal(batch, transform):
    result = transform(batch, seeded())
    pos, normals = result.pos[0], result.features[0, :, 1:]
    assert ((pos - pos[0]) * normals).sum(1).abs().max() < 1e-5
    torch.testing.assert_close(normals.norm(dim=1), torch.ones(50))


def test_normalize_ignores_padding_and_survives_one_point(batch):
    pos = plane(30).pos - plane(30).pos.mean(axis=0)
    expected = pos / np.linalg.norm(pos, axis=1).max()
    np.testing.assert_allclose(T.Normalize()(batch).pos[1, :30], expected, atol=1e-6)
    assert not T.Normalize()(collate([plane(1)])).pos.any()


def test_rotation_is_rigid_keeps_heights_and_differs_by_cloud():
    batch = collate([plane(9)] * 2)
    with torch.autocast("cpu"):
        pos = T.Rotate()(batch, seeded()).pos
    torch.testing.assert_close(pos @ pos.mT, batch.pos @ batch.pos.mT)
    assert pos[..., 2].equal(batch.pos[..., 2])
    assert not pos[0].allclose(pos[1])


def test_noise_and_scale_keep_their_bounds():
    batch = collate([Sample(np.ones((1, 3)), np.ones((1, 0)), np.zeros(1))] * 2000)
    for transform, reach in ((T.Scale(), 0.2), (T.Shift(0.3), 0.3), (T.Jitter(1, 0.4), 0.4)):
        low, high = transform(batch, seeded()).pos.aminmax()
        assert (low, high) == pytest.approx((1 - reach, 1 + reach), abs=2e-3)


def test_colours_change_alike_throughout_a_cloud():
    colors = np.float32([[0.2] * 3, [0.4] * 3, [0.9] * 3])
    batch = collate([Sample(np.zeros((3, 3)), colors, np.zeros(3))] * 3000, size=4)
    low, middle, high, _ = T.ColorJitter((0, 1, 2), 0.1)(batch, seeded()).features.unbind(1)
    torch.testing.assert_close((high - low) / 0.7, (middle - low) / 0.2)
    assert ((high - low) / 0.7).log().std() == pytest.approx(0.2, rel=0.05)
    mean = (low + middle + high) / 3
    assert mean.mean() == pytest.approx(0.5, abs=0.01)
    assert mean.std() == pytest.approx(np.hypot(0.1, 0.05), rel=0.05)


def test_dropped_points_copy_the_first_and_leave_the_loss():
    batch = collate([replace(plane(100), weights=np.ones(100, np.float32))] * 300)
    result = T.PointDropout()(batch, seeded())
    dropped = result.labels == -1
    assert dropped.float().mean() == pytest.approx(0.875 / 2, abs=0.04)
    assert (result.pos[dropped] == batch.pos[0, 0]).all()
    assert result.pos[~dropped].equal(batch.pos[~dropped])
    assert (result.weights == 0).equal(dropped)


def test_each_recipe_gets_its_augmentation():
    schema = Schema(("a",), (0,), (*COLORS, *NORMALS))
    rotate, mild = T.Rotate(2, (3, 4, 5)), (T.Scale(0.8, 1.2, (3, 4, 5)), T.Jitter(0.001, 0.005))
    assert T.augmentation(schema, ShapeFraming(), "paper").transforms == ()
    assert T.augmentation(schema, ShapeFraming(), "modern").transforms[:2] == mild
    assert T.augmentation(schema, ColumnFraming(), "paper").transforms == (rotate, T.PointDropout())
    modern = T.augmentation(schema, ColumnFraming(), "modern")
    assert modern.transforms == (rotate, *mild, T.FeatureDropout((0, 1, 2)))
    for objects in (False, True):
        scans = T.augmentation(schema, ScanFraming(0.1, 20, 512, objects=objects), "modern")
        assert (rotate in scans.transforms) != objects
        assert (T.ColorJitter((0, 1, 2)) in scans.transforms) != objects


def test_a_cached_data_set_loads_in_a_spawned_worker(tmp_path, save):
    save(tmp_path / "03001627/a.txt", "0 0 0 0 0 1 12\n1 0 0 0 0 1 15\n")
    data = open_dataset(tmp_path)
    data.load("03001627/a")
    loader = torch.utils.data.DataLoader(
        [data],
        batch_size=None,
        collate_fn=operator.methodcaller("load", "03001627/a"),
        num_workers=1,
        multiprocessing_context="spawn",
    )
    assert [sample.labels.tolist() for sample in loader] == [[12, 15]]
