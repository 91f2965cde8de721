"""The fixed descriptors of upright networks, against NumPy on explicit neighbourhoods."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import pointnets
import pointops_core as ops
from pointnets import descriptors


def shapes(pos, k=8):
    pos = torch.as_tensor(pos)[None]
    return descriptors.local_shape(descriptors.offsets(pos, ops.knn(pos, pos, k).index))[0].numpy()


def test_local_shape_follows_from_eigenvalues_and_eigenvectors():
    pos = np.random.default_rng(0).normal(size=(40, 3)) * [9, 6, 1]
    for point, measured in zip(pos, shapes(pos), strict=True):
        near = pos[np.argsort(np.linalg.norm(pos - point, axis=1))[:8]]
        covariance = np.cov(near.T, bias=True)
        variance = covariance.trace()
        values, axes = np.linalg.eigh(covariance / variance + 1e-3 * np.eye(3))
        away = (point - near.mean(0)) / variance**0.5
        share = (1 / values) / (1 / values).sum()  # near 1 for a plane's normal
        expected = [
            np.log(variance) / 2 - 1,
            6 * values.prod() * (1 / values).sum() - 1,
            2 - np.log((1 / values).sum()) / 2,
            np.log(values @ axes[2] ** 2) / 2 + 1,
            2 * share @ axes[2] ** 2 - 1,
            away[2],
            np.hypot(*away[:2]),
            np.log(share @ (away @ axes) ** 2 + 1e-3) / 2 + 2,
        ]
        np.testing.assert_allclose(measured, expected, atol=1e-4)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(0, 99), st.integers(0, 3), st.floats(0, 6.3), st.sampled_from([-1, 1]))
def test_float32_shapes_survive_a_move_even_for_points_lines_and_planes(seed, rank, angle, mirror):
    rng = np.random.default_rng(seed)
    pos = rng.normal(size=(8, rank)) @ rng.normal(size=(rank, 3)) * 3
    moved = Rotation.from_euler("z", angle).apply(pos * [mirror, 1, 1]) + np.array([80, -60, 20])
    measured = shapes(np.float32(moved))
    assert np.isfinite(measured).all()
    np.testing.assert_allclose(measured, shapes(pos), atol=0.03)


def test_a_column_shows_what_lies_above_and_below():
    rises = torch.tensor([0, 1, -2, 0.5, 9, -4])
    steps = np.sign(rises.numpy()) * np.log(1 + 3 * np.abs(rises.numpy())) / 2
    expected = [steps[5], steps[4], steps.mean(), np.abs(steps).mean(), steps[2], steps[1]]
    profile = descriptors.column_profile(rises.view(1, 6, 1))
    np.testing.assert_allclose(profile[0, 0], expected, atol=1e-6)


def test_texture_leaves_out_empty_slots():
    features = torch.tensor([[[1.0], [3.0], [8.0]]])
    index = torch.tensor([[[0, 1, -1], [0, 1, 2], [2, -1, -1]]])
    expected = [[2, 2], [4, 2 * np.std([1, 3, 8])], [8, 0.02]]
    np.testing.assert_allclose(descriptors.texture(features, index)[0], expected, atol=1e-3)


def test_bands_switch_on_one_after_another():
    heights = torch.linspace(-0.1, 2.5, descriptors.BANDS + 1).view(1, -1, 1)
    assert (descriptors.bands(heights) > 0).sum(2).tolist() == [list(range(descriptors.BANDS + 1))]


@pytest.mark.parametrize("points", [1, 2, 40])
def test_an_upright_network_needs_no_features_and_takes_a_pole(points):
    model = pointnets.create_model("lpn_next", 3, upright=True)
    pos = torch.zeros(2, points, 3)
    pos[0, :, 2] = torch.arange(points)
    model(pos, labels=torch.ones(2, points).long()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    assert model.eval()(pos).isfinite().all()


def test_the_height_must_be_a_feature():
    with pytest.raises(ValueError, match="height_feature 2 is not one of the features"):
        pointnets.create_model("lpn_next", 3, 2, upright=True, height_feature=2)
