"""The per-point linear layer, on the fastest product that the device has."""

from typing import Any

import torch
from torch import Tensor, nn

from pointops_core import checks
from pointops_core.casts import cast
from pointops_core.matmul import outer_sum, product_dtype, project


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        weight = cast(weight, x.dtype)
        ctx.save_for_backward(x, weight)
        return project(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        checks.first_order()
        x, weight = ctx.saved_tensors
        for_x, for_weight, for_bias = ctx.needs_input_grad
        weight_grad = outer_sum(grad, x) if for_weight else None
        del x
        bias_grad = grad.flatten(0, -2).sum(0) if for_bias else None
        return project(grad, weight.T) if for_x else None, weight_grad, bias_grad


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias`: (B, ..., A) and (C, A) give (B, ..., C). Follows autocast."""
    if torch.compiler.is_compiling():
        return nn.functional.linear(x, weight, bias)
    return _Linear.apply(x.to(product_dtype(x)), weight, bias)


class Linear(nn.Linear):
    """`torch.nn.Linear` through `linear`."""

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)
