"""A town, flown twice and classified as a survey would deliver it."""

import numpy as np

from pointdata.cloud import PointCloud
from pointdata.simulation.flight import Echoes, fly
from pointdata.simulation.town import BUILDING, GROUND, VEGETATION, Town

CELLS_ACROSS = 315

# For each class of vegetation, from the lowest: its code and the height at which it begins.
Layers = tuple[tuple[int, float], ...]

_GROUND_BAND = 0.12  # surveys call all that is lower ground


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
    height = echoes.pos[:, 2] - town.ground(echoes.pos[:, :2])
    layer = np.searchsorted([start for _, start in layers], height)
    plants = np.array([0, *(code for code, _ in layers)])[layer]
    codes = np.where(echoes.kind == VEGETATION, plants, echoes.kind)
    codes[(height < _GROUND_BAND) & (codes != BUILDING)] = GROUND
    # Scanners differ in how far they make up for the light that a split pulse loses.
    gain = np.minimum(echoes.total, 3) ** rng.uniform(0.2, 1)
    fields = {
        "classification": codes.astype(np.uint8),
        "intensity": (1100 * np.minimum(echoes.energy * gain, 1.8) ** 0.7).astype(np.uint16),
        "return_number": echoes.number.astype(np.uint8),
        "number_of_returns": echoes.total.astype(np.uint8),
    }
    return PointCloud(echoes.pos.round(3), fields)
