"""Points that cover simple forms, `step` apart, about the origin and standing on z = 0."""

import math
from collections.abc import Callable

import numpy as np

Top = Callable[[np.ndarray, np.ndarray], np.ndarray | float]  # from x and y to a height


def rectangle(length: float, width: float, step: float) -> np.ndarray:
    """(N, 2), with the length along x."""
    axes = (np.arange(-side / 2, side / 2, step) for side in (length, width))
    return np.stack(np.meshgrid(*axes), -1).reshape(-1, 2)


def turned(xy: np.ndarray, angle: float) -> np.ndarray:
    cos, sin = np.cos(angle), np.sin(angle)
    return xy @ np.array([[cos, sin], [-sin, cos]])


def moved(pos: np.ndarray, x: float, y: float, z: float = 0) -> np.ndarray:
    return pos + np.array([x, y, z], pos.dtype)


def block(
    length: float,
    width: float,
    top: Top | float,
    step: float,
    base: float | None = 0.0,
    eaves: float = 0.0,
) -> np.ndarray:
    """(N, 3): a top, and walls that rise to it from `base`, set in by `eaves`. None is no walls."""

    def under_top(xy: np.ndarray) -> np.ndarray:
        return np.column_stack([xy, np.broadcast_to(top(*xy.T) if callable(top) else top, len(xy))])

    cover = under_top(rectangle(length, width, step))
    if base is None:
        return cover
    step *= 1.6  # walls are seen at a glancing angle
    x, y = length / 2 - eaves, width / 2 - eaves
    corners = np.array([[-x, -y], [x, -y], [x, y], [-x, y], [-x, -y]])
    along = np.cumsum([0, 2 * x, 2 * y, 2 * x, 2 * y])
    marks = np.arange(0, along[-1], step)
    rim = under_top(np.column_stack([np.interp(marks, along, axis) for axis in corners.T]))
    levels = np.arange(base, rim[:, 2].max(), step)
    row, level = np.nonzero(rim[:, 2:] > levels + step / 2)
    return np.concatenate([cover, np.column_stack([rim[row, :2], levels[level]])])


def foliage(
    rng: np.random.Generator,
    radii: np.ndarray,
    step: float,
    cover: float,
    roughness: float,
    squareness: float = 2,
) -> np.ndarray:
    """(N, 3) leaves about the origin, thickest at the lumpy surface of an ellipsoid, or of a box as
    `squareness` grows. They would hide that surface `cover` times."""
    count = 5 + int(4 * cover * (radii @ np.roll(radii, 1)) / step**2)
    leaves = rng.normal(size=(count, 3)) if squareness == 2 else rng.uniform(-1, 1, (count, 3))
    leaves /= np.linalg.norm(leaves, squareness, axis=1, keepdims=True)
    leaves *= radii * (1 - rng.exponential(rng.uniform(0.08, 0.3), (count, 1)).clip(max=1))
    for frequency in (1.5, 5):
        leaves += roughness / frequency**0.7 * waves(rng, leaves, frequency, 3)
    return leaves


def waves(rng: np.random.Generator, pos: np.ndarray, frequency: float, count: int) -> np.ndarray:
    """(N, count) sine waves at `pos` (N, D), in random directions."""
    directions = rng.normal(0, frequency, (pos.shape[1], count)).astype(np.float32)
    phases = rng.uniform(0, math.tau, (count, 1)).astype(np.float32)
    return np.sin(directions.T @ pos.astype(np.float32).T + phases).T


def patches(rng: np.random.Generator, xy: np.ndarray, frequency: float) -> np.ndarray:
    """(N,) smooth noise with a deviation of about 1."""
    return waves(rng, xy, frequency, 4) @ np.full(4, 0.7, np.float32)
