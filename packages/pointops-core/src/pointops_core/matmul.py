"""Matrix products for use inside autograd functions: no gradient, and no autocast.

With AVX-512, float32 products go to oneDNN, which ships with torch. torch's default, MKL, uses only
half the vector width of those AMD processors. With AVX2, MKL is the faster.
"""

import os
from contextlib import AbstractContextManager, nullcontext
from functools import cache

import torch
from torch import Tensor

from .backends import fusible

_ONEDNN = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)

# oneDNN and torch's wrapper each keep 1,024 plans, one for each shape, which comes to a gigabyte on
# clouds of varying size. One network needs under 200. They read these on first use.
for _cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
    os.environ.setdefault(_cache, "256")


def _use_onednn(rows: Tensor, other: Tensor) -> bool:
    if torch.compiler.is_compiling() or not (_ONEDNN and rows.is_cpu):
        return False
    return rows.dtype == torch.float32 and len(rows) >= 64 and bool(rows.numel() and other.numel())


def no_autocast(like: Tensor) -> AbstractContextManager[object]:
    """Switch autocast off on the device of `like`."""
    kind = like.device.type
    active = kind != "meta" and torch.is_autocast_enabled(kind)
    return torch.autocast(kind, enabled=False) if active else nullcontext()


def product_dtype(like: Tensor) -> torch.dtype:
    """The type that autocast, if it is on, would multiply `like` in."""
    kind = like.device.type
    if kind != "meta" and torch.is_autocast_enabled(kind) and like.dtype != torch.float64:
        return torch.get_autocast_dtype(kind)
    return like.dtype


@cache
def has_bfloat16(device: torch.device) -> bool:
    """Whether the device is a GPU that multiplies bfloat16 in hardware."""
    return device.type == "cuda" and torch.cuda.get_device_properties(device).major >= 8


def project(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias` in the type of `x`: (..., A) and (C, A) give (..., C)."""
    if not x.is_floating_point():
        raise TypeError(f"features must be floating point, not dtype {x.dtype}")
    if x.shape[-1] != weight.shape[1]:
        raise ValueError(f"expected {weight.shape[1]} channels, not shape {tuple(x.shape)}")
    weight, bias = weight.to(x.dtype), None if bias is None else bias.to(x.dtype)
    with no_autocast(x):
        if not _use_onednn(x.flatten(0, -2), weight):
            return torch.nn.functional.linear(x, weight, bias)
        if not weight.T.is_contiguous():
            weight = weight.contiguous()
        bias = None if bias is None else bias.contiguous()
        return torch.ops.mkldnn._linear_pointwise(x.contiguous(), weight, bias, "none", [], "")


@fusible
def outer_sum(left: Tensor, right: Tensor) -> Tensor:
    """The sum over rows of outer products: (..., C) and (..., A) give (C, A).

    Of half-precision inputs, a recent GPU returns it in float32.
    """
    left, right = left.flatten(0, -2), right.flatten(0, -2)
    with no_autocast(left):
        if not _use_onednn(left, right):
            return left.T @ right
        # This is the weight gradient of a 1 x 1 convolution, which oneDNN does with no transpose.
        images = [x.contiguous()[None, :, None].permute(0, 3, 1, 2) for x in (left, right)]
        weight = left.new_empty(left.shape[1], right.shape[1], 1, 1)
        options = None, [1, 1], [0, 0], [1, 2], False, [0, 0], 1, [False, True, False]
        return torch.ops.aten.convolution_backward(*images, weight, *options)[1].flatten(1)
