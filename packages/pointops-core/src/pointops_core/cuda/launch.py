"""What all Triton kernels share."""

from contextlib import nullcontext
from typing import Any, TypeAlias

import torch
import triton
import triton.language as tl
from torch import Tensor

from .. import layout

# Any argument of a kernel. Triton evaluates annotations, and accepts only its own types,
# so not a `type` statement's.
Value: TypeAlias = tl.tensor  # noqa: UP040
NO_POINT = tl.constexpr(layout.NO_POINT)
INF = tl.constexpr(float("inf"))
_LARGEST_FLOAT = tl.constexpr(torch.finfo(torch.float32).max)
_LARGEST_DOUBLE = tl.constexpr(torch.finfo(torch.float64).max)
# Triton compiles again when an integer becomes 1 or a multiple of 16. These gain nothing from that.
_SIZES = ["rows", "queries", "points", "count", "parts", "clouds", "depth"]
kernel = triton.jit(do_not_specialize=_SIZES)


def launch(program: Any, programs: int, *args: Any, **constants: Any) -> None:
    """Run `program` on the device of its first argument, with every tensor contiguous.

    The grid has one axis, as only the first may exceed 65,535.
    """
    arguments = [arg.contiguous() if isinstance(arg, Tensor) else arg for arg in args]
    with torch.cuda.device(args[0].device) if args[0].is_cuda else nullcontext():
        program[(programs,)](*arguments, **{"enable_fp_fusion": True, **constants})


def tile_for(channels: int, elements: int = 2048) -> dict[str, int]:
    """Rows and channels for one program."""
    width = min(triton.next_power_of_2(channels), 128)
    return {"ROWS": elements // width, "WIDTH": width}


def programs_for(rows: int, channels: int, tile: dict[str, int]) -> int:
    return triton.cdiv(rows, tile["ROWS"]) * triton.cdiv(channels, tile["WIDTH"])


def parts_for(rows: int, channels: int, tile: dict[str, int], most: int) -> tuple[int, int]:
    """For programs that loop over rows, about `most` at most: their partial sums for each channel,
    and their number."""
    across = triton.cdiv(channels, tile["WIDTH"])
    parts = min(triton.cdiv(rows, tile["ROWS"]), max(1, most // across))
    return parts, parts * across


@triton.jit
def tile_of(rows: Value, channels: Value, ROWS: tl.constexpr, WIDTH: tl.constexpr) -> Any:
    """This program's rows (ROWS, 1) in 64 bits, channels (1, WIDTH), and which of them exist."""
    row = block_of(channels, WIDTH) * ROWS + tl.arange(0, ROWS)[:, None]
    channel = tl.program_id(0) % tl.cdiv(channels, WIDTH) * WIDTH + tl.arange(0, WIDTH)[None, :]
    return row, channel, (row < rows) & (channel < channels)


@triton.jit
def block_of(channels: Value, WIDTH: tl.constexpr) -> Any:
    """The number of this program's block of rows."""
    return (tl.program_id(0) // tl.cdiv(channels, WIDTH)).to(tl.int64)


@triton.jit
def load_wide(pointer: Value, mask: Value) -> Any:
    """Load as at least float32, with 0 outside the mask."""
    value = tl.load(pointer, mask, 0)
    if value.dtype != tl.float64:
        value = value.to(tl.float32)
    return value


@triton.jit
def wide_zeros(like: Value, ROWS: tl.constexpr, WIDTH: tl.constexpr) -> Any:
    """Zeros of the type that `load_wide` gives for the pointer `like`."""
    zeros = tl.zeros((ROWS, WIDTH), tl.float32)
    if like.dtype.element_ty == tl.float64:
        zeros = zeros.to(tl.float64)
    return zeros


@triton.jit
def length_of(lengths: Value, cloud: Value, points: Value) -> Any:
    """The valid rows of one cloud of `points`."""
    length = points
    if lengths is not None:
        length = tl.minimum(tl.maximum(tl.load(lengths + cloud), 0), points).to(tl.int32)
    return length


@triton.jit
def squared_bound(radius: Value, DTYPE: tl.constexpr) -> Any:
    """`radius` in this type, and a finite square that no point within it exceeds.

    Rounding must not lose a point on the ball's surface, so the final test is on the distance.
    """
    limit = tl.full((), radius, tl.float64).to(DTYPE)
    largest = tl.full((), _LARGEST_DOUBLE if tl.float64 == DTYPE else _LARGEST_FLOAT, DTYPE)
    return limit, tl.minimum(limit * limit * 1.000001, largest)


@triton.jit
def root(square: Value) -> Any:
    """Correctly rounded, and 0 below 0."""
    square = tl.maximum(square, 0)
    return tl.sqrt_rn(square) if square.dtype == tl.float32 else tl.sqrt(square)
