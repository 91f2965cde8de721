import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree
from torch.testing import assert_close

import pointops_core as ops


def oracle(query, pos, k, radius=None):
    """A stable sort of one cloud's full distance matrix, in float64."""
    query, pos = query.double().cpu().numpy(), pos.double().cpu().numpy()
    distances = np.sqrt(((query[:, None] - pos[None]) ** 2).sum(2))
    distances[distances > (np.inf if radius is None else radius)] = np.inf
    distances = np.pad(distances, ((0, 0), (0, k)), constant_values=np.inf)
    order = np.argsort(distances, 1, kind="stable")[:, :k]
    found = np.take_along_axis(distances, order, 1)
    return np.where(np.isfinite(found), order, -1).tolist(), torch.from_numpy(found)


def check(query, pos, k, radius=None, lengths=None, query_lengths=None):
    sizes = {"lengths": lengths, "query_lengths": query_lengths}
    sizes = {name: torch.tensor(size) for name, size in sizes.items() if size is not None}
    index, distance = ops.knn(query, pos, k, radius=radius, **sizes)
    assert index.shape == distance.shape == (*query.shape[:2], k)
    assert (index.dtype, index.device) == (torch.int64, pos.device)
    for cloud in range(len(pos)):
        asked = query.shape[1] if query_lengths is None else query_lengths[cloud]
        held = pos.shape[1] if lengths is None else lengths[cloud]
        rows, distances = oracle(query[cloud, :asked], pos[cloud, :held], k, radius)
        assert index[cloud, :asked].tolist() == rows
        assert_close(distance[cloud, :asked].cpu(), distances, check_dtype=False)
        assert (index[cloud, asked:] == -1).all()
        assert distance[cloud, asked:].isinf().all()


@pytest.mark.parametrize("width", [1, 3, 37])
@pytest.mark.parametrize("radius", [None, 0.8])
def test_matches_a_full_sort(device, width, radius):
    check(torch.randn(2, 19, width), torch.randn(2, 131, width), 5, radius)


@pytest.mark.parametrize("levels", [1, 3, 50])
def test_spatial_index_is_exact_with_ties_and_padding(device, indexed, levels):
    pos = torch.randint(levels, (3, 100, 3)).float()
    pos[0, 7] = 1000
    check(pos[:1, :70], pos[:1, :70], 4)
    check(pos[:, :20] + 1, pos, 6, 30.0, [100, 19, 0], [20, 3, 2])


@pytest.mark.parametrize(("width", "dtype"), [(1, torch.float), (5, torch.double)])
def test_spatial_index_fills_lists_of_any_length(device, indexed, width, dtype):
    pos = torch.randint(4, (2, 23, width)).to(dtype)
    check(pos, pos, 30, None, [23, 8], [23, 8])
    check(pos[:, :3], pos, 9, 2.0)


def test_wide_features_are_exact_with_ties_and_padding(device):
    pos = torch.randint(2, (3, 140, 9)).float()
    pos[1, 5:] = torch.nan
    check(pos[:, :18], pos, 7, 1.5, [140, 5, 0], [18, 4, 2])


@pytest.mark.parametrize(("points", "k", "levels"), [(700, 3, 1), (700, 33, 4), (2100, 16, 999)])
@pytest.mark.parametrize("radius", [None, 1.0, 90.0])
def test_a_small_cloud_is_exact_with_ties_in_any_order(device, points, k, levels, radius):
    pos = torch.randint(levels, (2, points, 3)).float()
    pos[1] = pos[1, pos[1, :, 0].argsort()]
    check(pos[:, 5:9], pos, k, radius, [points - 70, points], [4, 3])


@given(
    st.integers(1, 90),
    st.integers(1, 40),
    st.integers(1, 40),
    st.integers(1, 6),
    st.sampled_from([None, 0.0, 1.0, 2.5]),
    st.integers(0, 2**16),
)
def test_any_lattice_cloud_matches_the_oracle(points, queries, k, levels, radius, seed):
    both = torch.randint(
        levels, (2, points + queries, 3), generator=torch.manual_seed(seed)
    ).float()
    lengths, query_lengths = [points, seed % (points + 1)], [seed % (queries + 1), queries]
    check(both[:, points:], both[:, :points], k, radius, lengths, query_lengths)


def test_a_large_uneven_cloud_matches_scipy():
    pos = torch.randn(1, 30_000, 3, dtype=torch.float64, generator=torch.manual_seed(0)) ** 5
    distance, index = KDTree(pos[0]).query(pos[0], 16)
    found = ops.knn(pos, pos, 16)
    assert np.array_equal(found.index[0], index)
    assert_close(found.distance[0], torch.from_numpy(distance))


@pytest.mark.parametrize(
    ("batch", "queries", "points", "k"),
    [(1, 3, 5, 9), (1, 2, 520, 500), (1, 1, 1, 1), (1, 2, 0, 3), (1, 0, 4, 3), (0, 2, 4, 3)],
)
def test_degenerate_sizes(device, batch, queries, points, k):
    query, pos = torch.rand(batch, queries, 3), torch.rand(batch, points, 3)
    check(query.double(), pos.double(), k)


def test_an_empty_ball(device):
    index, distance = ops.knn(torch.full((1, 1, 3), 9.0), torch.rand(1, 20, 3), 3, radius=0.5)
    assert (index.tolist(), distance.tolist()) == ([[[-1] * 3]], [[[torch.inf] * 3]])


def test_a_crowded_ball_keeps_the_nearest_in_any_order(device):
    pos, query = torch.rand(1, 200, 3), torch.full((1, 1, 3), 0.5)
    nearest = (pos[0] - 0.5).norm(dim=1).argsort()
    for order in (nearest, nearest.flip(0), torch.randperm(200)):
        index = ops.knn(query, pos[:, order], 8, radius=5.0).index
        assert torch.equal(order[index[0, 0]], nearest[:8])


def test_float64_keeps_its_precision(device):
    pos = torch.rand(1, 30, 3, dtype=torch.float64) * 0.01 + 6e6
    check(pos, pos, 4, 0.004)


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16, torch.float])
def test_half_positions_and_strided_layouts(device, dtype):
    pos = torch.rand(1, 3, 60).to(dtype).transpose(1, 2)[:, ::2].expand(2, -1, -1)
    check(pos[:, :7], pos, 4)


def test_padding_may_hold_anything(device):
    pos = torch.rand(2, 30, 3)
    pos[1, 9:] = torch.nan
    check(pos, pos, 12, None, [30, 9], [30, 9])


def test_unchecked_bad_values_stay_inside_the_cloud(device, indexed):
    pos = torch.rand(2, 40, 3)
    pos[0, 3], pos[1] = torch.inf, torch.nan
    index = ops.knn(pos, pos, 4, lengths=torch.tensor([99, 40]), check=False).index
    assert -1 <= index.min() <= index.max() < 40
