"""The spatial index of the GPU kernels: the leaves of a k-d tree, built by sorting.

Median splits keep the tiles equal on any density. Shapes are static and nothing is read back.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ..layout import NO_POINT, valid_mask


class Tiles(NamedTuple):
    """T tiles, a power of two. Padding comes last."""

    points: Tensor  # (B, D, T * size) in tile order; NaN for padding
    rows: Tensor  # (B, T * size) int32 row of each point in its cloud; NO_POINT for padding
    boxes: Tensor  # (B, 2, D, T) lowest and highest corner of each tile


def _bounds(points: Tensor, groups: int) -> tuple[Tensor, Tensor]:
    grouped = points.unflatten(2, (groups, -1))
    return grouped.nan_to_num(torch.inf).amin(3), grouped.nan_to_num(-torch.inf).amax(3)


def build_tiles(pos: Tensor, lengths: Tensor | None, size: int) -> Tiles:
    """Cut `pos` (B, N, D) into compact tiles of `size` points."""
    batch, count, width = pos.shape
    tiles = 1 << ((count - 1) // size).bit_length()
    valid, extra = valid_mask(pos, lengths), (0, tiles * size - count)
    numbers = torch.arange(count, device=pos.device, dtype=torch.int32)
    rows = torch.nn.functional.pad(numbers.where(valid, NO_POINT), extra, value=NO_POINT)
    points = torch.nn.functional.pad(
        pos.mT.where(valid[:, None], torch.nan), extra, value=torch.nan
    )
    for groups in (1 << level for level in range(tiles.bit_length() - 1)):
        low, high = _bounds(points, groups)
        axis = (high - low).argmax(1, keepdim=True)[..., None]
        points = points.unflatten(2, (groups, -1))
        keys = points.gather(1, axis.expand(-1, -1, -1, points.shape[3]))
        order = keys.argsort(dim=3, stable=True)
        rows = rows.view_as(order).gather(3, order).view(batch, -1)
        points = points.gather(3, order.expand(-1, width, -1, -1)).flatten(2)
    return Tiles(points, rows, torch.stack(_bounds(points, tiles), 1))
