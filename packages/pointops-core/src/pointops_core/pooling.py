"""Both passes of pooling `values_j + V (p_j - q_i)` over each query's neighbours.

`values` is (B, N, C), `pos` (B, N, D), `query` (B, M, D) or None for the points themselves, `index`
(B, M, K) and V (C, D). With `relative`, the query's own value is subtracted.
"""

import torch
from torch import Tensor

from . import operators
from .backends import fusible
from .layout import compute_dtype
from .matmul import outer_sum, project


def _centered(pos: Tensor, query: Tensor | None, like: Tensor) -> tuple[Tensor, Tensor | None]:
    """Offsets do not depend on the origin, so move it into the cloud before any rounding."""
    origin, dtype = pos[:, :1], compute_dtype(like.dtype)
    return (pos - origin).to(dtype), None if query is None else (query - origin).to(dtype)


def terms_pooled(index: Tensor, slot: Tensor | None, dtype: torch.dtype) -> Tensor:
    """(B, M, 1): how many neighbours enter each result. Without a `slot`, it is a sum."""
    if slot is None:
        return (index >= 0).sum(2, keepdim=True, dtype=dtype)
    return operators.has_neighbor(index, slot).to(dtype)


@fusible
def pool_offsets(
    values: Tensor,
    pos: Tensor,
    query: Tensor | None,
    index: Tensor,
    weight: Tensor,
    maximum: bool,
    relative: bool,
    keep_slots: bool,
) -> tuple[Tensor, Tensor | None]:
    """The maximum (B, M, C) and each winner's rank, or the sum and None. It may overwrite `values`.

    Every point is lifted once. `V p_j - V q_i` cancels, so these terms are in at least float32.
    """
    pos, query = _centered(pos, query, values)
    source = project(pos, weight)
    lifted = values.to(pos.dtype).add_(source)
    center = lifted if relative else source if query is None else project(query, weight)
    if maximum:
        return operators.gather_max(lifted, index, center, keep_slots)
    terms = terms_pooled(index, None, pos.dtype)
    return operators.gather_sum(lifted, index, None) - terms * center, None


@fusible
def pool_offsets_backward(
    grad: Tensor,
    pos: Tensor,
    query: Tensor | None,
    index: Tensor,
    slot: Tensor | None,
    relative: bool,
) -> tuple[Tensor, Tensor]:
    """The gradients of `values` and of V, in at least float32, by one scatter."""
    pos, query = _centered(pos, query, grad)
    grad, terms = grad.to(pos.dtype), terms_pooled(index, slot, pos.dtype)
    if slot is None:
        for_values = operators.scatter_sum(grad, index, None, pos.shape[1])
    else:
        for_values = operators.scatter_max(grad, index, slot, pos.shape[1])
    if relative:
        for_values.addcmul_(grad, terms, value=-1)
    for_weight = outer_sum(for_values, pos)
    if not relative:
        for_weight -= outer_sum(grad, (pos if query is None else query) * terms)
    return for_values, for_weight
