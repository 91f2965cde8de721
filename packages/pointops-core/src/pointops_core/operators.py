"""The `torch.library` operators, unchecked. Blocks with their own backward pass build on these.

Each function below allocates an operator's outputs. That serves as its fake implementation, and in
a real call the device's backend fills them. Indices and lengths are int64. Floating inputs of one
call share a type, except that `center`, `weights`, `affine` and `drift` are never less than
float32. An index outside the cloud counts as no neighbour.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import backends, checks
from .layout import compute_dtype, slot_dtype, sum_dtype

_LIBRARY = torch.library.Library("pointops", "DEF")


def _operator[Allocator: Callable[..., Any]](allocate: Allocator) -> Allocator:
    name = allocate.__name__

    def run(*args: Any) -> Any:
        result = allocate(*args)
        outputs = result if isinstance(result, tuple) else (result,)
        empty = not (args[0].numel() and outputs[0].numel())
        empty = empty or (isinstance(args[1], Tensor) and not args[1].numel())
        backend = "reference" if empty else backends.backend_for(args[0].device)
        getattr(backends.load(backend), name)(*args, *outputs)
        return result

    _LIBRARY.define(name + torch.library.infer_schema(allocate, mutates_args=()))
    _LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"pointops::{name}", allocate, lib=_LIBRARY)
    return getattr(torch.ops.pointops, name).default


@_operator
def farthest_point_sample(pos: Tensor, count: int, lengths: Tensor | None, start: Tensor) -> Tensor:
    """(B, count) rows of `pos` (B, N, 3). `start` (B,) is taken modulo the cloud's length."""
    return pos.new_empty(pos.shape[0], count, dtype=torch.int64)


@_operator
def knn(
    query: Tensor,
    pos: Tensor,
    k: int,
    radius: float,
    lengths: Tensor | None,
    query_lengths: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """Index and distance, both (B, M, k)."""
    shape = (*query.shape[:2], k)
    return query.new_empty(shape, dtype=torch.int64), query.new_empty(shape)


@_operator
def gather_max(
    values: Tensor, index: Tensor, center: Tensor | None, keep_slots: bool
) -> tuple[Tensor, Tensor]:
    """`max_j values_j - center_i` (B, M, C), and the rank of each winner if `keep_slots`."""
    shape = (*index.shape[:2], values.shape[2])
    slot = values.new_empty(shape if keep_slots else (0, 0, 0), dtype=slot_dtype(index))
    return values.new_empty(shape), slot


@_operator
def scatter_max(grad: Tensor, index: Tensor, slot: Tensor, points: int) -> Tensor:
    """(B, points, C): each gradient added at its winner, in at least float32."""
    return grad.new_empty(grad.shape[0], points, grad.shape[2], dtype=compute_dtype(grad.dtype))


@_operator
def gather_sum(values: Tensor, index: Tensor, weights: Tensor | None) -> Tensor:
    """`sum_j weights_ij values_j` (B, M, C)."""
    return values.new_empty(*index.shape[:2], values.shape[2])


@_operator
def scatter_sum(grad: Tensor, index: Tensor, weights: Tensor | None, points: int) -> Tensor:
    """(B, points, C): the transpose of `gather_sum`, in at least float32."""
    return grad.new_empty(grad.shape[0], points, grad.shape[2], dtype=compute_dtype(grad.dtype))


@_operator
def channel_sums(x: Tensor, lengths: Tensor | None) -> Tensor:
    """(2, C): the sums of `x` (B, N, C) and of its square over the valid rows."""
    return x.new_empty(2, x.shape[2], dtype=sum_dtype(x.device))


@_operator
def normalize(
    x: Tensor, affine: Tensor, lengths: Tensor | None, relu: bool, residual: Tensor | None
) -> Tensor:
    """`relu((x - mean) * scale + shift) + residual`, where `affine` (3, C) holds mean, scale and
    shift. Padding gets the residual alone."""
    return x.new_empty(x.shape)


@_operator
def normalize_sums(
    grad: Tensor, x: Tensor, affine: Tensor, lengths: Tensor | None, relu: bool
) -> Tensor:
    """(2, C): the sums of g and of `g * (x - mean)`, g being the gradient that ReLU passes."""
    return affine.new_empty(2, x.shape[2])


@_operator
def normalize_grad(
    grad: Tensor, x: Tensor, affine: Tensor, lengths: Tensor | None, relu: bool, drift: Tensor
) -> Tensor:
    """`(g - drift[0] - drift[1] * (x - mean)) * scale`, and 0 for padding."""
    return x.new_empty(x.shape)


@_operator
def relu_dropout(x: Tensor, rate: float, seed: Tensor, offset: int) -> Tensor:
    """ReLU with a share `rate` of the elements zeroed, and no rescaling. The fate of an element
    depends on `seed` plus its number, counted from `offset`, so chunks agree with the whole."""
    return x.new_empty(x.shape)


def has_neighbor(index: Tensor, slot: Tensor) -> Tensor:
    """(B, M, 1) booleans, from the slots of `gather_max`."""
    return index.gather(2, slot[..., :1].long()) >= 0


def _save_max(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    values, index, _, keep_slots = inputs
    if not keep_slots:
        raise ValueError("gather_max needs keep_slots=True for a backward pass")
    ctx.save_for_backward(index, output[1])
    ctx.points = values.shape[1]


def _max_backward(ctx: Any, grad: Tensor, _: Any) -> tuple[Tensor | None, ...]:
    checks.first_order()
    index, slot = ctx.saved_tensors
    for_center = -grad * has_neighbor(index, slot) if ctx.needs_input_grad[2] else None
    return scatter_max(grad, index, slot, ctx.points), None, for_center, None


def _save_sum(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    values, index, weights = inputs
    learned = weights is not None and weights.requires_grad
    ctx.save_for_backward(values if learned else None, index, weights)
    ctx.points = values.shape[1]


def _sum_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    checks.first_order()
    values, index, weights = ctx.saved_tensors
    for_weights = None
    if values is not None:
        ranks = [(gather_sum(values, one, None) * grad).sum(2) for one in index.split(1, 2)]
        for_weights = torch.stack(ranks, 2)
    return scatter_sum(grad, index, weights, ctx.points), None, for_weights


def _save_output(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(output)


def relu_backward(grad: Tensor, output: Tensor) -> Tensor:
    """The gradient of ReLU or of `relu_dropout`, given its output."""
    return torch.ops.aten.threshold_backward(grad, output, 0)


def _dropout_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return relu_backward(grad, *ctx.saved_tensors), None, None, None


for _name, _save, _backward in (
    ("gather_max", _save_max, _max_backward),
    ("gather_sum", _save_sum, _sum_backward),
    ("relu_dropout", _save_output, _dropout_backward),
):
    torch.library.register_autograd(f"pointops::{_name}", _backward, setup_context=_save)
