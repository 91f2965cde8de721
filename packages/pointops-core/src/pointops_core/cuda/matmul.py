"""Weight gradients of half-precision layers, which cuBLAS can write straight to float32."""

import torch
from torch import Tensor

from ..matmul import has_bfloat16, no_autocast


def outer_sum(left: Tensor, right: Tensor) -> Tensor:
    if left.itemsize != 2 or not has_bfloat16(left.device):
        return NotImplemented
    with no_autocast(left):
        return torch.mm(left.flatten(0, -2).T, right.flatten(0, -2), out_dtype=torch.float32)
