"""A town, flown twice and classified as a survey would deliver it."""

import numpy as np

from pointdata.cloud import PointCloud
from pointdata.simulation.flight import Echoes, fly
from pointdata.simulation.surfaces import BUILDING, GROUND, OTHER, VEGETATION
from pointdata.simulation.town import Town

CELLS_ACROSS = 315

# For each class of vegetation, from the lowest: its code and the height at which it begins.
Layers = tuple[tuple[int, float], ...]

_GROUND_BAND = 0.13  # surveys call all that is lower ground
_GROUND_PIXEL = 0.6
_HIGHEST_GROUND = 0.3  # above the true terrain
_LOWEST_FOLIAGE = 0.5
_FOLIAGE_ECHOES = 3
_FOLIAGE_REACH = (1.0, 4.0)  # in grid cells


def simulate_tile(seed: int, grid: float, layers: Layers) -> PointCloud:
    """A tile with LAS's fields, `CELLS_ACROSS` cells wide and as dense as suits cells of side
    `grid`. Vegetation under the first of the `layers` is unlabelled."""
    rng = np.random.default_rng(seed)
    town = Town(rng, CELLS_ACROSS * grid, 0.39 * grid)
    surfaces = town.surfaces()
    passes = [
        fly(rng, surfaces, tilt, grid * rng.uniform(1.8, 2.25), grid * rng.uniform(0.54, 0.68))
        for tilt in rng.uniform([0, 0.15], [0.25, 0.52])
    ]
    echoes = Echoes(*map(np.concatenate, zip(*passes, strict=True)))
    height = surveyed_heights(echoes.pos, town.ground(echoes.pos[:, :2]))
    layer = np.searchsorted([start for _, start in layers], height)
    plants = np.array([0, *(code for code, _ in layers)])[layer]
    # Scanners differ in how far they make up for the light that a split pulse loses.
    gain = np.minimum(echoes.total, 3) ** rng.uniform(0, 0.5)
    contrast = rng.uniform(0.6, 0.85)
    kind = surveyed_kinds(echoes.pos, echoes.kind, height, grid * rng.uniform(*_FOLIAGE_REACH))
    codes = np.where(kind == VEGETATION, plants, kind)
    fields = {
        "classification": codes.astype(np.uint8),
        "intensity": (1100 * np.minimum(echoes.energy * gain, 1.8) ** contrast).astype(np.uint16),
        "return_number": echoes.number.astype(np.uint8),
        "number_of_returns": echoes.total.astype(np.uint8),
    }
    return PointCloud(echoes.pos.round(3), fields)


def surveyed_kinds(
    pos: np.ndarray, kind: np.ndarray, height: np.ndarray, reach: float
) -> np.ndarray:
    """(N,) the true `kind` as a survey classifies it. What is very low becomes ground, and small
    things become vegetation where foliage is within `reach` in plan, as for a car under a tree."""
    from scipy.spatial import KDTree

    foliage = KDTree(pos[(kind == VEGETATION) & (height > _LOWEST_FOLIAGE), :2])
    small, surveyed = np.flatnonzero(kind == OTHER), kind.copy()
    distance, _ = foliage.query(pos[small, :2], [_FOLIAGE_ECHOES])
    surveyed[small[distance[:, 0] < reach]] = VEGETATION
    surveyed[(height < _GROUND_BAND) & (kind != BUILDING)] = GROUND
    return surveyed


def surveyed_heights(pos: np.ndarray, terrain: np.ndarray) -> np.ndarray:
    """(N,) heights above the ground as a survey finds it, which knows only the lowest echoes. So
    low plants that hide the true `terrain` (N,) become the ground."""
    from scipy.interpolate import griddata

    height = pos[:, 2] - terrain
    low = np.flatnonzero(height < _HIGHEST_GROUND)
    low = low[np.argsort(height[low])]
    lowest = low[np.unique(pos[low, :2] // _GROUND_PIXEL, axis=0, return_index=True)[1]]
    return height - griddata(pos[lowest, :2], height[lowest].clip(0), pos[:, :2], fill_value=0)
