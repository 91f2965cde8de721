"""Chains that reduce each short row and then rescale it."""

import triton
import triton.language as tl
from torch import Tensor

from ..layout import compute_dtype
from .launch import INF, Value, kernel, launch, load_wide, tile_of

ELEMENTS = 1024


def _tile(rows: int, columns: int) -> tuple[int, dict[str, int]]:
    """How many programs hold whole rows, and their tile."""
    width = triton.next_power_of_2(columns)
    return triton.cdiv(rows, ELEMENTS // width), {"ROWS": ELEMENTS // width, "WIDTH": width}


def loss_and_error(
    logits: Tensor, labels: Tensor, shares: Tensor, smoothing: float, scale: float
) -> tuple[Tensor, Tensor]:
    if logits.shape[1] > ELEMENTS or shares.itemsize != 4:
        return NotImplemented
    programs, tile = _tile(*logits.shape)
    partial, error = shares.new_empty(programs), logits.new_empty(logits.shape)
    inputs = logits, labels, shares, partial, error, float(smoothing), scale
    launch(_loss, programs, *inputs, *logits.shape, **tile)
    return partial.sum(), error


def inverse_distances(distance: Tensor, index: Tensor, least: float) -> Tensor:
    if distance.shape[2] > ELEMENTS or distance.requires_grad:
        return NotImplemented
    out = distance.new_empty(distance.shape, dtype=compute_dtype(distance.dtype))
    sizes = distance.shape[0] * distance.shape[1], distance.shape[2]
    programs, tile = _tile(*sizes)
    launch(_inverse_distances, programs, distance, index, out, *sizes, least, **tile)
    return out


@kernel
def _loss(
    logits: Value,
    labels: Value,
    shares: Value,
    partial: Value,
    error: Value,
    smoothing: Value,
    scale: Value,
    rows: Value,
    classes: Value,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    row, column, inside = tile_of(rows, classes, ROWS, WIDTH)
    label, share = tl.load(labels + row, row < rows, 0), tl.load(shares + row, row < rows, 0)
    value = tl.where(column < classes, load_wide(logits + row * classes + column, inside), -INF)
    value -= tl.max(value, 1)[:, None]
    log_probs = value - tl.log(tl.sum(tl.exp(value), 1))[:, None]
    target = tl.where(column == label, 1 - smoothing, 0) + smoothing / classes
    terms = tl.where(inside & (target > 0), target * log_probs * share, 0)
    # A label beyond the classes must not pass unseen.
    tl.store(partial + tl.program_id(0), -tl.sum(tl.where(label < classes, terms, -INF)))
    tl.store(error + row * classes + column, (tl.exp(log_probs) - target) * (share * scale), inside)


@kernel
def _inverse_distances(
    distance: Value,
    index: Value,
    out: Value,
    rows: Value,
    k: Value,
    LEAST: tl.constexpr,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    row, rank, inside = tile_of(rows, k, ROWS, WIDTH)
    at = row * k + rank
    length = load_wide(distance + at, inside)
    length = tl.where(length < LEAST, tl.full((), LEAST, length.dtype), length)
    inverse = tl.where(tl.load(index + at, inside, -1) >= 0, 1 / length, 0)
    total = tl.sum(inverse, 1)[:, None]
    tl.store(out + at, inverse / tl.where(total > 0, total, 1), inside)
