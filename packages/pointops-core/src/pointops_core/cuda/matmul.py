"""Half-precision products whose float32 weights and weight gradients need no cast of their own."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..matmul import has_bfloat16
from .launch import Value, kernel, launch, load_wide, programs_for, tile_of

ROWS = 64
MAX_WIDTH = 128
MAX_DEPTH = 64
MAX_WEIGHTS = 1 << 30


def product(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    old_card = x.is_cuda and not has_bfloat16(x.device)  # Triton cannot use its tensor cores
    if x.itemsize != 2 or old_card or not 0 < weight.numel() <= MAX_WEIGHTS:
        return NotImplemented
    (channels, depth), rows = weight.shape, x.numel() // x.shape[-1]
    out = x.new_empty(*x.shape[:-1], channels)
    tile = {"ROWS": ROWS, "WIDTH": min(max(triton.next_power_of_2(channels), 32), MAX_WIDTH)}
    step = min(max(triton.next_power_of_2(depth), 32), MAX_DEPTH)
    # The kernel follows the weight's strides, so a view of its first element stands for it.
    inputs = x, weight[:1, :1], bias, out, rows, channels, depth, *weight.stride()
    launch(_product, programs_for(rows, channels, tile), *inputs, step, **tile)
    return out


def outer_sum(left: Tensor, right: Tensor) -> Tensor:
    if left.itemsize != 2 or not has_bfloat16(left.device):
        return NotImplemented
    with torch.autocast("cuda", enabled=False):
        return torch.mm(left.flatten(0, -2).T, right.flatten(0, -2), out_dtype=torch.float32)


@kernel
def _product(
    x: Value,
    weight: Value,
    bias: Value,
    out: Value,
    rows: Value,
    channels: Value,
    depth: Value,
    channel_stride: Value,
    depth_stride: Value,
    STEP: tl.constexpr,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    row, channel, inside = tile_of(rows, channels, ROWS, WIDTH)
    total = tl.zeros((ROWS, WIDTH), tl.float32)
    for begin in range(0, depth, STEP):
        inner = begin + tl.arange(0, STEP)
        left = tl.load(x + row * depth + inner[None, :], (row < rows) & (inner < depth)[None, :], 0)
        at = inner[:, None] * depth_stride + channel * channel_stride
        right = tl.load(weight + at, (inner < depth)[:, None] & (channel < channels), 0)
        total = tl.dot(left, right.to(left.dtype), total)
    if bias is not None:
        total += load_wide(bias + channel, channel < channels)
    tl.store(out + row * channels + channel, total, inside)
