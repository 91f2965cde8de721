"""Argument checks. Those on values read tensors back, so they can be switched off."""

import math

import numpy as np
import torch
from torch import Tensor

from .layout import NO_POINT, zero_padding

MAX_POINTS = NO_POINT - 1
_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_INTEGERS = (torch.int32, torch.int64)


def tensor(
    name: str, value: Tensor, shape: tuple[int | str, ...], like: Tensor, *, integer: bool = False
) -> None:
    """Require a shape (a letter is any size), a kind of dtype and the device of `like`."""
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a torch.Tensor, not {type(value).__name__}")
    if value.ndim != len(shape) or any(
        not isinstance(size, str) and size != given
        for size, given in zip(shape, value.shape, strict=True)
    ):
        wanted = ", ".join(str(size) for size in shape)
        raise ValueError(f"{name} must have shape ({wanted}), not {tuple(value.shape)}")
    if value.dtype not in (_INTEGERS if integer else _FLOATS):
        kind = "int32 or int64" if integer else "floating point"
        raise TypeError(f"{name} must be {kind}, not dtype {value.dtype}")
    if value.device != like.device:
        raise ValueError(f"{name} is on device {value.device}, the other inputs on {like.device}")
    if value.ndim > 1 and value.shape[1] > MAX_POINTS:
        raise ValueError(f"{name} has more than {MAX_POINTS} points in a cloud")


def at_least(name: str, value: int, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int | np.integer | torch.SymInt):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")


def first_order() -> None:
    """Refuse, in a backward pass, to be differentiated again: kernels would count as constants."""
    if torch.is_grad_enabled() and not torch.compiler.is_compiling():
        raise RuntimeError(
            "the fused point operators have no second derivative, so create_graph must be False"
        )


def can_read(check: bool, value: Tensor) -> bool:
    """Whether values should be checked: only in eager calls that no graph is capturing."""
    if not check or torch.compiler.is_compiling() or value.is_meta or not value.numel():
        return False
    return not (value.is_cuda and torch.cuda.is_current_stream_capturing())


def within(name: str, value: Tensor, low: int, high: int, check: bool) -> None:
    if can_read(check, value):
        least, most = (int(bound) for bound in torch.aminmax(value))
        if least < low or most > high:
            found = least if least < low else most
            raise ValueError(f"{name} holds {found}, out of range: it must be in [{low}, {high}]")


def lengths(name: str, value: Tensor | None, pos: Tensor, check: bool) -> Tensor | None:
    """Check the lengths of a padded batch, and return them as int64."""
    if value is None:
        return None
    tensor(name, value, (pos.shape[0],), pos, integer=True)
    within(name, value, 0, pos.shape[1], check)
    return value.long()


def finite(name: str, pos: Tensor, lengths: Tensor | None, check: bool) -> float:
    """Require finite coordinates outside the padding. Returns the largest magnitude it read."""
    if not can_read(check, pos):
        return 0.0
    largest = zero_padding(pos.detach(), lengths).abs().max().item()
    if not math.isfinite(largest):
        raise ValueError(f"{name} holds non-finite coordinates (NaN or infinity)")
    return largest
