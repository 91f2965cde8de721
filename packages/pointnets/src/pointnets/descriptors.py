"""Fixed measures of each point's surroundings in a scene with z up. None changes when the scene
is moved, mirrored or turned about z.

A maximum over neighbours sees how far a surface reaches, but not how rough it is or what lies
under it. A few labelled scans are too little to learn that from, so it is given.

Positions are in units of about a third of the distance to a neighbour. They get no gradient.
"""

import torch
from torch import Tensor

from pointops_core import compute_dtype, neighbor_sum

SHAPE_WIDTH = 8
COLUMN_WIDTH = 6
BANDS = 12

_THINNEST = 1e-3  # variance added along each axis, which keeps lines and planes above rounding
_CLOSEST = 4  # the point itself and three more
_TOP_BAND = 2.4


def offsets(pos: Tensor, index: Tensor) -> Tensor:
    """(B, D, K, N): from each of `pos` (B, N, D) to its neighbours (B, N, K); 0 in empty slots."""
    own = torch.arange(pos.shape[1], device=pos.device)
    index = index.transpose(1, 2).contiguous()
    rows = index.where(index >= 0, own).flatten(1)[:, None].expand(-1, pos.shape[2], -1)
    axes = pos.detach().transpose(1, 2).contiguous()
    return axes.gather(2, rows).unflatten(2, index.shape[1:]).sub_(axes[:, :, None])


def local_shape(offsets: Tensor) -> Tensor:
    """(B, N, SHAPE_WIDTH) from `offsets` (B, 3, K, N).

    The neighbourhood's size, breadth (0 for a line), thickness, vertical spread and levelness; then
    how far the point lies above its middle, beside it, and off its plane. They come from the
    covariance's cofactors, which need no eigenvectors: in a flat neighbourhood they are the outer
    product of its normal.
    """
    middle = offsets.mean(2, keepdim=True)
    x, y, z = (offsets - middle).unbind(1)
    pairs = (x, x), (y, y), (z, z), (x, y), (x, z), (y, z)
    moments = torch.stack([(a * b).mean(1) for a, b in pairs])
    variance = moments[:3].sum(0) + 1e-6
    xx, yy, zz = moments[:3] / variance + _THINNEST
    xy, xz, yz = moments[3:] / variance
    cxx, cyy, czz = yy * zz - yz * yz, xx * zz - xz * xz, xx * yy - xy * xy
    cxy, cxz, cyz = xz * yz - xy * zz, xy * yz - xz * yy, xy * xz - xx * yz
    breadth, volume = cxx + cyy + czz, xx * cxx + xy * cxy + xz * cxz
    x, y, z = (-middle[:, :, 0] * variance.rsqrt()[:, None]).unbind(1)
    off_plane = x * (cxx * x + 2 * (cxy * y + cxz * z)) + y * (cyy * y + 2 * cyz * z) + czz * z * z
    measures = [
        _log_length(variance) - 1,
        6 * breadth - 1,
        _log_length(volume / breadth) + 2,
        _log_length(zz) + 1,
        2 * czz / breadth - 1,
        z,
        (x * x + y * y).sqrt(),
        _log_length(off_plane / breadth + _THINNEST) + 2,
    ]
    return torch.stack(measures, 2)


def _log_length(square: Tensor) -> Tensor:
    return square.log() / 2


def column_profile(rises: Tensor) -> Tensor:
    """(B, N, COLUMN_WIDTH) from the `rises` (B, K, N) to the points nearest in plan, in order.

    The lowest, highest, mean and mean absolute rise, and the first two again for the closest.
    """
    sizes = (3 * rises.abs()).log1p() / 2
    rises = rises.sign() * sizes
    closest = rises[:, 1:_CLOSEST]
    whole = rises.amin(1), rises.amax(1), rises.mean(1), sizes.mean(1)
    return torch.stack([*whole, closest.amin(1), closest.amax(1)], 2)


def texture(features: Tensor, index: Tensor) -> Tensor:
    """(B, N, 2C): the mean, and twice the deviation, of `features` (B, N, C) over `index`."""
    features = features.to(compute_dtype(features.dtype))
    if not features.shape[2]:
        return features
    sums = neighbor_sum(torch.cat([features, features.square()], 2), index, check=False)
    mean, square = (sums / (index >= 0).sum(2, keepdim=True).clamp(min=1)).chunk(2, 2)
    return torch.cat([mean, 2 * ((square - mean.square()).clamp(min=0) + 1e-4).sqrt()], 2)


def bands(height: Tensor) -> Tensor:
    """(B, N, 1) to (B, N, BANDS) soft steps, for classes that begin or end at a height."""
    steps = torch.arange(BANDS, device=height.device, dtype=height.dtype)
    return ((height - steps * (_TOP_BAND / (BANDS - 1))) * (BANDS / 2)).tanh()
