"""Dropout fused with ReLU."""

import triton
import triton.language as tl
from torch import Tensor

from ..reference import HASH_STEPS, keep_threshold
from .launch import Value, launch, load_wide

_HASH_STEPS = tl.constexpr(HASH_STEPS)
_BLOCK = 2048


def relu_dropout(x: Tensor, rate: float, seed: Tensor, offset: int, out: Tensor) -> None:
    args = x, seed, out, offset, keep_threshold(rate), x.numel()
    launch(_relu_dropout, triton.cdiv(x.numel(), _BLOCK), *args, BLOCK=_BLOCK)


@triton.jit(do_not_specialize=["offset", "threshold"])
def _relu_dropout(
    x: Value,
    seed: Value,
    out: Value,
    offset: Value,
    threshold: Value,
    count: Value,
    BLOCK: tl.constexpr,
) -> None:
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    bits = (at + tl.load(seed) + offset).to(tl.uint32)
    for step in tl.static_range(3):
        bits = (bits ^ (bits >> _HASH_STEPS[step][0])) * _HASH_STEPS[step][1]
    value = load_wide(x + at, at < count)
    dropped = (value < 0) | ((bits >> 8).to(tl.int32) < threshold)
    tl.store(out + at, tl.where(dropped, 0, value), at < count)
