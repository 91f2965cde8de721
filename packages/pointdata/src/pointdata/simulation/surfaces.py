"""What a scanner can hit, as points that cover every surface."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from pointdata.simulation.forms import patches

OTHER, GROUND, VEGETATION, BUILDING = 1, 2, 5, 6  # as in LAS


class Surfaces(NamedTuple):
    pos: np.ndarray  # (N, 3)
    kind: np.ndarray  # (N,) OTHER, GROUND, VEGETATION or BUILDING
    reflectance: np.ndarray  # (N,) about 1


def joined(parts: Iterable[Surfaces]) -> Surfaces:
    return Surfaces(*map(np.concatenate, zip(*parts, strict=True)))


class Maker:
    """Makes things at random, about the origin and standing on z = 0, of points `step` apart."""

    def __init__(self, rng: np.random.Generator, step: float) -> None:
        self.rng, self.uniform, self.step = rng, rng.uniform, step

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def painted(
        self, pos: np.ndarray, kind: int, tone: np.ndarray | float, mottle: float = 0.1
    ) -> Surfaces:
        """Surfaces whose reflectance varies about `tone` from place to place."""
        reflectance = tone * np.exp(mottle * patches(self.rng, pos[:, :2], 2))
        kinds = np.full(len(pos), kind, np.uint8)
        return Surfaces(pos.astype(np.float32), kinds, reflectance.astype(np.float32))

    def thinned(self, pos: np.ndarray, share: float) -> np.ndarray:
        return pos[self.rng.random(len(pos)) < share]
