import numpy as np
import pytest
import torch
from scipy.spatial import KDTree
from torch.testing import assert_close

import pointops_core as ops
from lean_blocks import Norm, lean_grouping
from pointops_core import matmul, operators


@pytest.mark.parametrize(("points", "k"), [(5_000_000, 16), (30_000, 500), (8192, 128), (2048, 32)])
def test_search_matches_scipy(points, k):
    pos = torch.randn(1, points, 3, device="cuda") ** 3
    found, some = ops.knn(pos, pos, k), slice(None, None, points // 2000)
    cloud = pos[0].double().cpu().numpy()
    distance, _ = KDTree(cloud, balanced_tree=False).query(cloud[some], k)
    index = found.index[0, some].cpu().numpy()
    assert np.allclose(np.linalg.norm(cloud[index] - cloud[some, None], axis=2), distance, 1e-5, 0)
    assert np.allclose(found.distance[0, some].cpu(), distance, 1e-5, 0)
    assert (found.index >= 0).all()


@pytest.mark.parametrize("points", [5_000_000, 20_000, 8192])
def test_sampling_matches_the_reference(points):
    pos = torch.randn(1, points, 3, device="cuda")
    with ops.use_backend("reference"):
        want = ops.farthest_point_sample(pos, 300)
    assert torch.equal(ops.farthest_point_sample(pos, 300), want)


def test_a_tensor_past_two_billion_elements():
    if torch.cuda.mem_get_info()[0] < 48 * 2**30:
        pytest.skip("needs 48 GiB of free GPU memory")
    # Copies of one cloud, so the last, which lies past 2^31, must match that cloud alone.
    copies, points, channels = 2100, 4096, 256
    pos, x = torch.rand(1, points, 3).cuda(), torch.randn(1, points, channels).bfloat16().cuda()
    index, offset = ops.knn(pos, pos, 4).index, torch.randn(channels, 3).cuda()
    weight = torch.eye(channels).cuda()
    layers = [
        lambda x, pos, index: ops.neighbor_max(x, index),
        lambda x, pos, index: ops.neighbor_sum(x, index),
        lambda x, pos, index: lean_grouping(x, pos, index, weight, offset),
        lambda x, pos, index: Norm(channels).cuda()(x),
        lambda x, pos, index: operators.relu_dropout(x, 0.0, index[0, 0, 0], 0),
    ]

    def last_cloud(layer, count):
        features, *geometry = (t.repeat(count, 1, 1) for t in (x, pos, index))
        out = layer(features.requires_grad_(), *geometry)
        [grad] = torch.autograd.grad(out, features, features.detach())
        return out[-1].detach().clone(), grad[-1].clone()

    assert (copies - 1) * x.numel() > 2**31
    for layer in layers:
        assert_close(last_cloud(layer, copies), last_cloud(layer, 1), atol=0.02, rtol=0.02)
    assert torch.equal(matmul.project(x.repeat(copies, 1, 1), weight)[-1], x[0])
