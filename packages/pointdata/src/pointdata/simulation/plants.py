"""Trees, bushes, hedges and flower beds."""

import math

import numpy as np

from pointdata.simulation.forms import block, foliage, moved, patches, rectangle
from pointdata.simulation.surfaces import VEGETATION, Maker, Surfaces


class Plants(Maker):
    def tree(self, radius: float) -> Surfaces:
        uniform = self.uniform
        radii = radius * np.array(
            [1, 1, 2.2 if radius < 3 and self.chance(0.2) else uniform(0.6, 1.3)]
        )
        height = radii[2] + uniform(0.3, 1.5 + 1.3 * radius)
        boughs, cover = self.rng.integers(1, 9), math.exp(uniform(-1.6, 0.6))
        parts = [block(0.1 + radius / 15, 0.1 + radius / 15, height, self.step)]
        for _ in range(boughs):
            share = 1 if boughs == 1 else uniform(0.4, 0.75)
            leaves = foliage(self.rng, share * radii, self.step, cover, uniform(0.1, 0.5))
            parts.append(moved(leaves + uniform(-1, 1, 3) * radii * (1 - share), 0, 0, height))
        return self._leafy(np.concatenate(parts))

    def bush(self, radius: float) -> Surfaces:
        uniform, clipped = self.uniform, self.chance(0.2)
        radii = radius * uniform(0.6, 1.3, 3)
        cover = uniform(1.5, 4) if clipped else math.exp(uniform(-1.6, 0.6))
        roughness = radius * (uniform(0.02, 0.08) if clipped else uniform(0.08, 0.35))
        pos = foliage(self.rng, radii, self.step, cover, roughness)
        return self._leafy(moved(pos, 0, 0, radii[2] * uniform(0, 0.9)))

    def hedge(self, length: float) -> Surfaces:
        """Along x, and clipped square or left to grow."""
        uniform = self.uniform
        width, height = uniform(0.5, 1.8), math.exp(uniform(-0.4, 1.2))
        if self.chance(0.45):
            pos = block(length, width, height, 0.8 * self.step)
            pos[:, 2] *= 1 + uniform(0.01, 0.06) * patches(self.rng, pos[:, :2], 0.8)
            pos[:, 1] *= 1 + uniform(0.03, 0.15) * patches(self.rng, pos[:, :2], 1)
            pos[:, 2] -= self.rng.exponential(uniform(0.04, 0.2), len(pos))
            pos += self.rng.normal(0, 0.04, pos.shape)
            return self._leafy(self.thinned(pos, uniform(0.5, 1)), brightest=1.55)
        radii = np.array([length, width, height]) / 2
        leaves = uniform(0.6, 2.5), uniform(0.05, 0.3), int(self.rng.choice([3, 6, 10]))
        return self._leafy(moved(foliage(self.rng, radii, self.step, *leaves), 0, 0, 0.45 * height))

    def bed(self, length: float, width: float) -> Surfaces:
        """Flowers, weeds or ground cover, in clumps."""
        uniform, xy = self.uniform, rectangle(length, width, self.step)
        growth = 1 + uniform(0.2, 0.6) * patches(self.rng, xy, uniform(1, 3))
        growth *= (1.3 - np.square(2 * xy / [length, width]).sum(axis=1)).clip(0, 1) ** 0.5
        z = math.exp(uniform(-2, -0.5)) * growth * uniform(uniform(0.2, 0.8), 1, len(xy))
        return self._leafy(self.thinned(np.column_stack([xy, z])[z > 0.04], uniform(0.3, 1)))

    def _leafy(self, pos: np.ndarray, brightest: float = 1.3) -> Surfaces:
        return self.painted(pos, VEGETATION, self.uniform(0.8, brightest))
