"""What surveys leave unclassified: cars, walls, fences, poles and clutter."""

import math

import numpy as np

from pointdata.simulation.forms import block, moved
from pointdata.simulation.surfaces import OTHER, Maker, Surfaces


class Furniture(Maker):
    def car(self) -> Surfaces:
        """Along x. Dark paint and glass often send nothing back."""
        uniform = self.uniform
        if self.chance(0.15):  # a van
            length, width, height = uniform([4.5, 1.8, 1.8], [6, 2.2, 2.8])
            rear, screen = -0.45, [0.3, 0.4]
        else:
            length, width, height = uniform([3.6, 1.6, 1.35], [4.8, 1.85, 1.7])
            rear, screen = -uniform(0.2, 0.45), [0.1, 0.25]
        along = length * np.array([-0.5, rear - 0.04, rear + 0.04, *screen, 0.45, 0.5])
        profile = [0.7, 1, height, height, 1, 0.8, 0.55]

        def top(x: np.ndarray, y: np.ndarray) -> np.ndarray:
            return np.interp(x, along, profile) * (1 - (2 * y / width) ** 6 / 4)

        pos = block(length, width, top, self.step, base=0.25)
        glass = (pos[:, 2] > 1.03) & (pos[:, 2] < height - 0.12)
        paint = math.exp(uniform(-3, -1) if self.chance(0.25) else uniform(-0.9, 0.6))
        tone = np.where(glass, math.exp(uniform(-2.5, -0.3)), paint)
        return self.painted(pos, OTHER, tone, mottle=0.3)

    def wall(self, length: float) -> Surfaces:
        """Along x: a wall, a fence, or railings on a low wall. Some have pillars."""
        uniform, height = self.uniform, self.uniform(0.6, 2.2)
        solid = self.rng.choice([0, uniform(0.3, 0.7), height], p=[0.25, 0.25, 0.5])
        parts = [self.thinned(block(length, 0.06, height, self.step), uniform(0.05, 0.6))]
        if solid:
            parts.append(block(length, uniform(0.12, 0.4), float(solid), self.step))
        if self.chance(0.3):
            pillar = block(0.35, 0.35, height + 0.2, self.step)
            parts += [moved(pillar, x, 0) for x in np.arange(-length, length, uniform(4, 9)) / 2]
        return self.painted(np.concatenate(parts), OTHER, uniform(0.5, 1.4))

    def pole(self) -> Surfaces:
        """A bollard, a sign, or a street lamp whose arm points along y."""
        uniform, height = self.uniform, self.rng.choice([1, 2.8, 7]) * self.uniform(0.7, 1.3)
        parts = [block(0.13, 0.13, height, self.step)]
        if height > 4:
            arm = uniform(0.5, 2)
            parts.append(moved(block(0.3, arm, height, self.step, base=None), 0, arm / 2))
        elif height > 1.5:
            parts.append(block(0.1, uniform(0.4, 1.2), height, self.step, base=height - 0.7))
        return self.painted(np.concatenate(parts), OTHER, uniform(0.4, 1.4))

    def clutter(self) -> Surfaces:
        """A bin, a bench or a table, or something the size of a skip or a parasol."""
        uniform = self.uniform
        if self.chance(0.9):
            length, width, height = uniform([0.4, 0.4, 0.3], [2, 1.1, 1.4])
        else:
            length, width, height = uniform([1.8, 1.5, 0.6], [3.5, 2.8, 2.5])
        tilt = uniform(-0.2, 0.2) * self.rng.integers(2)
        base = 0 if self.chance(0.6) else None
        pos = block(length, width, lambda x, y: height + tilt * x, self.step, base)
        return self.painted(pos, OTHER, uniform(0.3, 1.4), mottle=0.2)
