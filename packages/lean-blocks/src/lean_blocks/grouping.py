"""Low-memory grouping: the paper's Algorithms 1 and 2, without their neighbourhood tensor."""

from typing import Any, Literal

import torch
from torch import Tensor

from pointops_core import checks, neighbor_max, valid_mask
from pointops_core.casts import cast
from pointops_core.matmul import outer_sum, product_dtype, project
from pointops_core.pooling import pool_offsets, pool_offsets_backward, terms_pooled

Pooling = Literal["max", "sum"]


class _Grouping(torch.autograd.Function):
    """Lift every point once, then pool through the index. The backward pass is one scatter."""

    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        pos: Tensor,
        query: Tensor | None,
        index: Tensor,
        feature_weight: Tensor,
        offset_weight: Tensor,
        pooling: Pooling,
        relative: bool,
        learns: bool,
    ) -> Tensor:
        feature_weight = cast(feature_weight, features.dtype)
        inputs = project(features, feature_weight), pos, query, index, offset_weight
        pooled, slot = pool_offsets(*inputs, pooling == "max", relative, learns)
        ctx.save_for_backward(features, pos, query, index, feature_weight, offset_weight, slot)
        ctx.relative = relative
        return pooled

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        checks.first_order()
        features, pos, query, index, feature_weight, offset_weight, slot = ctx.saved_tensors
        grad = grad.contiguous()
        lifted, for_offset_weight = pool_offsets_backward(
            grad, pos, query, index, slot, ctx.relative
        )
        for_pos = for_query = None
        if ctx.needs_input_grad[1] or ctx.needs_input_grad[2]:
            for_pos = project(lifted, offset_weight.T)
            if not ctx.relative:
                terms = terms_pooled(index, slot, lifted.dtype)
                for_query = -project(grad.to(lifted.dtype), offset_weight.T) * terms
                if query is None:
                    for_pos, for_query = for_pos + for_query, None
        lifted = lifted.to(features.dtype)
        for_feature_weight = outer_sum(lifted, features)
        for_features = project(lifted, feature_weight.T) if ctx.needs_input_grad[0] else None
        grads = for_features, for_pos, for_query, None, for_feature_weight, for_offset_weight
        return *grads, None, None, None


def lean_grouping(
    features: Tensor,
    pos: Tensor,
    index: Tensor,
    feature_weight: Tensor,
    offset_weight: Tensor,
    *,
    query: Tensor | None = None,
    pooling: Pooling = "max",
    relative: bool = False,
) -> Tensor:
    """`y_i = max_j (W f_j + V (p_j - q_i))` over each query's neighbours, or their sum.

    Args:
        features: (B, N, A) the f.
        pos: (B, N, D) the p.
        index: (B, M, K) neighbours; -1 is an empty slot.
        feature_weight: (C, A) the W.
        offset_weight: (C, D) the V.
        query: (B, M, D) the q; by default `pos`.
        pooling: "max" or "sum".
        relative: Use `f_j - f_i` in place of `f_j`. It needs the queries to be the points.

    Returns:
        (B, M, C), with 0 for a query that has no neighbour. Beside its inputs, the backward pass
        keeps one byte for each output.
    """
    if pooling not in ("max", "sum"):
        raise ValueError(f"pooling must be 'max' or 'sum', not {pooling!r}")
    if relative and query is not None:
        raise ValueError("relative grouping takes no separate queries")
    queries = pos if query is None else query
    shapes = [tuple(x.shape) for x in (features, pos, queries, index)]
    rows = [shape[:2] for shape in shapes]
    if any(len(shape) != 3 for shape in shapes) or rows[0] != rows[1] or rows[2] != rows[3]:
        raise ValueError(f"features, pos, queries and neighbours do not fit together: {shapes}")
    if offset_weight.shape != (len(feature_weight), pos.shape[2]) or (
        queries.shape[::2] != pos.shape[::2]
    ):
        raise ValueError(f"offset_weight {tuple(offset_weight.shape)} does not fit {shapes}")
    inputs = features.to(product_dtype(features)), pos, query, index.long()
    options = pooling, relative, torch.is_grad_enabled()
    # Cast out here: torch 2.11 compiles a function whose output is an idle cast to a zero gradient.
    return _Grouping.apply(*inputs, feature_weight, offset_weight, *options).to(inputs[0].dtype)


def max_over_points(features: Tensor, lengths: Tensor | None = None) -> Tensor:
    """(B, N, C) to (B, 1, C): each channel's maximum over the valid points of its cloud."""
    rows = torch.arange(features.shape[1], device=features.device)
    index = torch.where(valid_mask(features, lengths), rows, -1)
    return neighbor_max(features, index[:, None], check=False)
