"""Gathering over neighbour lists. No function here builds a (B, M, K, C) tensor, in either pass."""

import torch
from torch import Tensor

from . import checks, operators
from .backends import fusible
from .geometry import Neighbors
from .layout import compute_dtype


def _prepare(
    features: Tensor, index: Tensor, source: Tensor | None, center: Tensor | None, check: bool
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Check the arguments; return the values to gather, the int64 index and the centre term."""
    checks.tensor("features", features, ("B", "N", "C"), features)
    batch, points, channels = features.shape
    checks.tensor("index", index, (batch, "M", "K"), features, integer=True)
    checks.at_least("the number of neighbour slots", index.shape[2], 1)
    checks.within("index", index, -1, points - 1, check)
    dtype = compute_dtype(features.dtype)
    if source is not None:
        checks.tensor("source", source, (batch, points, channels), features)
        features = features + source.to(dtype)
    if center is not None:
        checks.tensor("center", center, (batch, index.shape[1], channels), features)
        features, center = features.to(dtype), center.to(dtype)
    return features, index.long(), center


def neighbor_max(
    features: Tensor,
    index: Tensor,
    *,
    source: Tensor | None = None,
    center: Tensor | None = None,
    check: bool = True,
) -> Tensor:
    """The maximum of `features_j + source_j - center_i` over each query's neighbours j.

    Args:
        features: (B, N, C).
        index: (B, M, K) rows of `features`; -1 is an empty slot, anywhere in a list.
        source: (B, N, C), added in at least float32.
        center: (B, M, C), subtracted in at least float32.
        check: Check the range of `index`, which may sync a GPU.

    Returns:
        (B, M, C) in the type of `features`. A query with no neighbour gets 0. Among equal values,
        the earliest slot takes the gradient.
    """
    values, index, center = _prepare(features, index, source, center, check)
    learns = values.requires_grad or (center is not None and center.requires_grad)
    pooled, _ = operators.gather_max(values, index, center, learns and torch.is_grad_enabled())
    return pooled.to(features.dtype)


def neighbor_sum(
    features: Tensor,
    index: Tensor,
    *,
    source: Tensor | None = None,
    center: Tensor | None = None,
    weights: Tensor | None = None,
    check: bool = True,
) -> Tensor:
    """Like `neighbor_max`, but a sum, each term times its entry of `weights` (B, M, K) if given."""
    values, index, center = _prepare(features, index, source, center, check)
    if weights is not None:
        checks.tensor("weights", weights, tuple(index.shape), features)
        weights = weights.to(compute_dtype(features.dtype))
    total = operators.gather_sum(values, index, weights)
    if center is not None:
        counted = index >= 0 if weights is None else torch.where(index >= 0, weights, 0)
        shares = counted.sum(2, keepdim=True)
        total = total - torch.where(shares != 0, center, 0) * shares
    return total.to(features.dtype)


def interpolation_weights(neighbors: Neighbors) -> Tensor:
    """(B, M, k) weights `1 / max(distance, 1e-10)`, summing to 1 over each non-empty list."""
    index, distance = neighbors
    checks.tensor("neighbors.distance", distance, tuple(index.shape), index)
    return inverse_distances(distance, index, 1e-10)


@fusible
def inverse_distances(distance: Tensor, index: Tensor, least: float) -> Tensor:
    """`interpolation_weights`, unchecked."""
    inverse = distance.to(compute_dtype(distance.dtype)).clamp(min=least).reciprocal()
    inverse = torch.where(index >= 0, inverse, 0)
    total = inverse.sum(2, keepdim=True)
    return inverse / torch.where(total > 0, total, 1)


def interpolate(features: Tensor, neighbors: Neighbors, *, check: bool = True) -> Tensor:
    """Carry `features` (B, N, C) to the queries of `neighbors` by inverse distance: (B, M, C).

    A query with no neighbour gets 0.
    """
    weights = interpolation_weights(neighbors)
    return neighbor_sum(features, neighbors[0], weights=weights, check=check)


def take_rows(features: Tensor, rows: Tensor) -> Tensor:
    """`features` (B, N, C) at `rows` (B, M): (B, M, C), with 0 where a row is -1 or too large."""
    checks.tensor("features", features, ("B", "N", "C"), features)
    checks.tensor("rows", rows, (features.shape[0], "M"), features, integer=True)
    return operators.gather_sum(features, rows.long()[..., None], None)
