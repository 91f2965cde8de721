"""Sampling and neighbour search."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from . import checks, operators
from .layout import compute_dtype, zero_padding


class Neighbors(NamedTuple):
    """Neighbour lists, both (B, M, k), nearest first. An empty slot is (-1, inf)."""

    index: Tensor  # type: ignore[assignment]
    distance: Tensor


def farthest_point_sample(
    pos: Tensor,
    count: int,
    *,
    lengths: Tensor | None = None,
    start: int | Tensor = 0,
    check: bool = True,
) -> Tensor:
    """Pick `count` points of each cloud, each as far as possible from those before it.

    Args:
        pos: (B, N, 3) positions.
        count: Points to pick. The first m picks are themselves a sample of size m.
        lengths: (B,) valid points in each cloud.
        start: The first pick, one for all clouds or (B,).
        check: Check values, which may sync a GPU. Unchecked, `start` wraps around each cloud.

    Returns:
        (B, count) int64 distinct indices in the order picked, and -1 past a cloud's length.
        Ties go to the lower index.
    """
    checks.tensor("pos", pos, ("B", "N", 3), pos)
    checks.at_least("count", count, 0)
    lengths = checks.lengths("lengths", lengths, pos, check)
    checks.finite("pos", pos, lengths, check)
    if not isinstance(start, Tensor):
        checks.at_least("start", start, 0)
        check = check and start > 0  # every cloud may start at 0
        start = torch.full((pos.shape[0],), start, device=pos.device)
    checks.tensor("start", start, (pos.shape[0],), pos, integer=True)
    if checks.can_read(check, pos):
        sizes = torch.full_like(start, pos.shape[1]) if lengths is None else lengths
        if ((start < 0) | ((start >= sizes) & (sizes > 0))).any():
            raise ValueError("start is out of range: it must be a point of its cloud")
    pos = _unit_scale(zero_padding(pos.detach().to(compute_dtype(pos.dtype)), lengths))
    return operators.farthest_point_sample(pos, count, lengths, start.long())


def _unit_scale(pos: Tensor) -> Tensor:
    """Scale each cloud by a power of two, which is exact, so no square overflows or vanishes."""
    if not pos.numel():
        return pos
    largest = pos.abs().amax((1, 2), keepdim=True).clamp(min=torch.finfo(pos.dtype).tiny) / 2
    return pos / (largest / torch.frexp(largest).mantissa)


def knn(
    query: Tensor,
    pos: Tensor,
    k: int,
    *,
    radius: float | None = None,
    lengths: Tensor | None = None,
    query_lengths: Tensor | None = None,
    check: bool = True,
) -> Neighbors:
    """Find the `k` nearest of `pos` for each query. With a `radius`, this is a ball query.

    Args:
        query: (B, M, D) points of any width D.
        pos: (B, N, D) points to search.
        k: Slots in each list; it may exceed N.
        radius: Leave out neighbours farther than this.
        lengths: (B,) valid points in each cloud of `pos`.
        query_lengths: (B,) valid queries; the others get empty lists.
        check: Check values, which may sync a GPU.

    Returns:
        int64 indices and Euclidean distances in at least float32, which carry no gradient.
        Ties go to the lower index.
    """
    checks.tensor("pos", pos, ("B", "N", "D"), pos)
    checks.tensor("query", query, (pos.shape[0], "M", pos.shape[2]), pos)
    checks.at_least("the width of pos", pos.shape[2], 1)
    checks.at_least("k", k, 1)
    if radius is not None and not radius >= 0:
        raise ValueError(f"radius must not be negative or NaN, and is {radius}")
    lengths = checks.lengths("lengths", lengths, pos, check)
    query_lengths = checks.lengths("query_lengths", query_lengths, query, check)
    dtype = compute_dtype(torch.promote_types(query.dtype, pos.dtype))
    largest = checks.finite("pos", pos, lengths, check)
    if query is not pos or query_lengths is not lengths:
        largest = max(largest, checks.finite("query", query, query_lengths, check))
    if 2 * largest > math.sqrt(torch.finfo(dtype).max / pos.shape[2]):
        raise ValueError(f"a coordinate of {largest:.3g} is too large to square in {dtype}")
    query, pos = query.detach().to(dtype), pos.detach().to(dtype)
    reach = math.inf if radius is None else float(radius)
    return Neighbors(*operators.knn(query, pos, k, reach, lengths, query_lengths))
