"""Helpers for the padded batch layout: (B, N, ...) tensors with (B,) `lengths`."""

import torch
from torch import Tensor

NO_POINT = 2**31 - 1  # the row of padding in a spatial index; it sorts after every real one


def valid_mask(x: Tensor, lengths: Tensor | None) -> Tensor:
    """(B, N) booleans: the rows of `x` (B, N, ...) that are not padding."""
    if lengths is None:
        return torch.ones(x.shape[:2], dtype=torch.bool, device=x.device)
    return torch.arange(x.shape[1], device=x.device) < lengths[:, None]


def lengths_of(x: Tensor, lengths: Tensor | None) -> Tensor:
    """(B,) valid rows of each cloud in `x` (B, N, ...), never more than it holds."""
    batch, rows = x.shape[:2]
    return (
        torch.full((batch,), rows, device=x.device) if lengths is None else lengths.clamp(0, rows)
    )


def zero_padding(x: Tensor, lengths: Tensor | None) -> Tensor:
    """`x` (B, N, C) with its padding set to 0, whatever it held."""
    return x if lengths is None else torch.where(valid_mask(x, lengths)[..., None], x, 0)


def compute_dtype(dtype: torch.dtype) -> torch.dtype:
    """The type that arithmetic on `dtype` is done in: never less than float32."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def sum_dtype(device: torch.device) -> torch.dtype:
    """The type of sums over a whole batch."""
    return torch.float32 if device.type == "mps" else torch.float64


def slot_dtype(index: Tensor) -> torch.dtype:
    """The type that holds a rank in the lists `index` (B, M, K)."""
    return torch.uint8 if index.shape[2] <= 256 else torch.int32


def chunk_rows(width: int, device: torch.device) -> int:
    """Rows of `width` floats to handle at once: a cache's worth on a CPU, and on an accelerator
    enough to hide the cost of a launch."""
    return max(1, (1 << 19 if device.type == "cpu" else 1 << 23) // max(width, 1))
