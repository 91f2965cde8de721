"""Sampling, search, grouping and pIoU, beside their peers."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

import pointops_core as ops
import segmetrics
from lean_blocks.grouping import lean_grouping
from lpn_benchmark.cases import OURS
from lpn_benchmark.work import Bench, Work, installed, plain, recorded
from lpn_benchmark.work.clouds import clouds

MAX_PAIRS = 2e9  # torch-cluster compares every pair, so it sits out larger cases
MAX_PLAIN_PICKS, MAX_PLAIN_POINTS = 1000, 10_000  # as does plain torch, on a GPU
CLASSES = 50

Calls = dict[str, Callable[[], Any]]


def _tensor(answer: Any) -> Tensor:
    """A tensor, or a list with an array for each cloud, as one CPU tensor."""
    return answer.cpu() if isinstance(answer, Tensor) else torch.tensor(np.stack(answer))


def _flat(pos: Tensor) -> tuple[Tensor, Tensor]:
    """Points and their clouds' numbers, as torch-cluster takes them."""
    owner = torch.arange(len(pos), device=pos.device).repeat_interleave(pos.shape[1])
    return pos.flatten(0, 1), owner


def fps(
    bench: Bench, batch: int, points: int, count: int, cloud: str, compiled: bool = False
) -> Work:
    arrays = clouds(bench, cloud, batch, points)
    pos = torch.from_numpy(arrays).to(bench.device)
    calls: Calls = {OURS: lambda: ops.farthest_point_sample(pos, count)}
    if installed("fpsample") and pos.is_cpu:
        from fpsample import bucket_fps_kdline_sampling

        def by_tree(height: int) -> list[np.ndarray]:
            return [bucket_fps_kdline_sampling(one, count, height, start_idx=0) for one in arrays]

        middle = round(math.log2(points) / 2) - 1
        calls |= {f"fpsample h={h}": partial(by_tree, h) for h in range(middle - 1, middle + 2)}
    if installed("torch_cluster") and points * count <= MAX_PAIRS:
        import torch_cluster

        sample = partial(torch_cluster.fps, *_flat(pos), (count - 0.5) / points, False)
        calls["torch-cluster"] = lambda: sample().view(batch, count) % points
    if pos.is_cuda and count <= MAX_PLAIN_PICKS:
        calls["torch eager"] = partial(plain.sample, pos, count, plain.pick)
        if compiled:
            calls["torch compiled"] = partial(plain.sample, pos, count, torch.compile(plain.pick))

    def spacing(picks: Tensor) -> Tensor:
        picked = ops.take_rows(pos, picks)
        gaps = ops.knn(picked, picked, 2).distance[..., 1]
        return torch.stack([gaps.amin(1), gaps.median(1).values])

    def agree(ours: Tensor, theirs: Any) -> bool:
        # fpsample picks its own start, and ties fall either way, so compare how picks are spaced.
        picks = _tensor(theirs).long().to(pos.device)
        ours = ops.farthest_point_sample(pos, count, start=picks[:, 0])
        return torch.allclose(spacing(ours), spacing(picks), rtol=0.01)

    return Work(calls, agree)


def knn(bench: Bench, batch: int, points: int, k: int, cloud: str, compiled: bool = False) -> Work:
    arrays = clouds(bench, cloud, batch, points)
    pos = torch.from_numpy(arrays).to(bench.device)
    calls: Calls = {OURS: lambda: ops.knn(pos, pos, k).index}
    if installed("pykdtree") and pos.is_cpu:
        from pykdtree.kdtree import KDTree

        calls["pykdtree"] = lambda: [KDTree(one).query(one, k)[1] for one in arrays]
    if installed("scipy") and pos.is_cpu:
        from scipy.spatial import cKDTree

        cores = torch.get_num_threads()
        calls["cKDTree"] = lambda: [cKDTree(one).query(one, k, workers=cores)[1] for one in arrays]
    if installed("torch_cluster") and points * points <= MAX_PAIRS and k <= 100:
        import torch_cluster

        flat, owner = _flat(pos)
        search = partial(torch_cluster.knn, flat, flat, k, owner, owner)
        calls["torch-cluster"] = lambda: search()[1].view(batch, points, k) % points
    if pos.is_cuda and points <= MAX_PLAIN_POINTS:
        calls["torch eager"] = partial(plain.search, pos, k, plain.nearest)
        if compiled:
            calls["torch compiled"] = partial(plain.search, pos, k, torch.compile(plain.nearest))

    def distances(answer: Any) -> Tensor:
        """Ties may fall either way, so compare distances, for up to about 20,000 queries."""
        some, whole = slice(None, None, -(-points // 20_000)), torch.from_numpy(arrays)
        index = _tensor([one[some] for one in answer] if type(answer) is list else answer[:, some])
        offsets = whole[torch.arange(batch)[:, None, None], index.long()] - whole[:, some, None]
        return offsets.norm(dim=3).sort(2).values

    return Work(calls, lambda ours, theirs: torch.allclose(distances(ours), distances(theirs)))


def gather(
    bench: Bench, batch: int, points: int, k: int, width: int, compiled: bool, graph: bool = False
) -> Work:
    """Both passes of one grouping layer, on neighbours that are already found.

    With `graph`, every contender is replayed as a CUDA graph, which leaves Python's share out.
    """
    pos = torch.from_numpy(clouds(bench, "shapes", batch, points)).to(bench.device)
    index = ops.knn(pos, pos, k).index
    features, weight, offset = leaves = [
        torch.randn(shape, device=pos.device, requires_grad=True)
        for shape in ((batch, points, width), (width, width), (width, 3))
    ]
    grad = torch.randn_like(features)

    def both_passes(layer: Callable[..., Tensor]) -> list[Tensor]:
        pooled = layer(features, pos, index, weight, offset)
        return [pooled.detach(), *torch.autograd.grad(pooled, leaves, grad)]

    def agree(ours: list[Tensor], theirs: list[Tensor]) -> bool:
        # Rounding moves a few gradients to another of two nearly equal neighbours.
        return all((a - b).norm() <= 0.01 * b.norm() for a, b in zip(ours, theirs, strict=True))

    layers: dict[str, Callable[..., Tensor]] = {OURS: lean_grouping, "torch eager": plain.grouping}
    if compiled:
        layers["torch compiled"] = torch.compile(plain.grouping)
    calls: Calls = {name: partial(both_passes, layer) for name, layer in layers.items()}
    return Work({name: _replayed(call) for name, call in calls.items()} if graph else calls, agree)


def _replayed(call: Callable[[], list[Tensor]]) -> Callable[[], list[Tensor]]:
    """`call`, which reads fixed tensors, as a graph that copies none of them in or out."""
    answer: list[Tensor] = []

    def keep(token: Tensor) -> Tensor:
        answer[:] = call()
        return token

    replay = recorded(partial(ops.Graphed(keep), torch.empty(0, device="cuda")))

    def run() -> list[Tensor]:
        replay()
        return answer

    return run


def piou(bench: Bench, labels: int) -> Work:
    pred, target = torch.randint(CLASSES, (2, labels), device=bench.device)
    pred[::2] = target[::2]

    def score(make: Callable[[], Any]) -> Any:
        metric = make()
        metric.update(pred, target)
        return metric.compute()

    calls: Calls = {OURS: lambda: score(partial(segmetrics.PartIoU, CLASSES)).mean}
    if installed("torchmetrics"):
        from torchmetrics.classification import MulticlassJaccardIndex

        def theirs(validate: bool) -> Any:
            return MulticlassJaccardIndex(CLASSES, validate_args=validate).to(bench.device)

        calls["torchmetrics"] = partial(score, partial(theirs, True))
        calls["torchmetrics unvalidated"] = partial(score, partial(theirs, False))
    return Work(calls, lambda ours, theirs: math.isclose(ours, theirs, rel_tol=1e-5))
