"""Houses, blocks of flats and sheds, with their length along x."""

import math

import numpy as np

from pointdata.simulation.forms import Top, block, moved
from pointdata.simulation.surfaces import BUILDING, OTHER, Maker, Surfaces, joined

_SMALLEST_BUILDING = 10.0  # square metres; surveys leave what is smaller unclassified
_STOREY = 2.8


class Buildings(Maker):
    def house(self, length: float, width: float) -> Surfaces:
        """One to three storeys, with up to two lower wings."""
        uniform, tone = self.uniform, self.uniform(0.6, 1.4)
        height = uniform(2.5, 4) if self.chance(0.4) else uniform(4, 9)
        parts = [self._wing(length, width, height, tone, flat=self.chance(0.15))]
        for _ in range(self.rng.integers(3)):
            long, wide, high = uniform([3, 2.5, 2.2], [7, 5, 3.8])
            wing = self._wing(long, wide, high, tone * uniform(0.7, 1.3), flat=self.chance(0.4))
            x, y = uniform(-0.5, 0.5, 2) * [length, width]
            at = (x, math.copysign(width / 2, y)) if self.chance(0.6) else (length / 2, y)
            parts.append(wing._replace(pos=moved(wing.pos, *at)))
        return joined(parts)

    def flats(self, length: float, width: float) -> Surfaces:
        """Up to seven storeys, often with balconies."""
        uniform, storeys = self.uniform, int(self.rng.integers(2, 8))
        tone = uniform(0.6, 1.4)
        parts = [self._wing(length, width, storeys * _STOREY, tone, flat=self.chance(0.65))]
        for side in (-1, 1):
            if self.chance(0.5):
                depth, span = uniform([0.7, 2.5], [1.6, 6])
                balcony = block(span, depth, 0.0, self.step, base=None)
                rail = block(span, 0.1, 1.0, self.step)
                one = np.concatenate([balcony, moved(rail, 0, side * depth / 2)])
                bays = np.arange(span - length, length - span, uniform(2, 4) * span) / 2
                y = side * (width + depth - 0.7) / 2
                pos = [moved(one, x, y, n * _STOREY) for x in bays for n in range(1, storeys)]
                parts.append(self.painted(np.concatenate(pos), BUILDING, uniform(0.6, 1.3)))
        return joined(parts)

    def shed(self, length: float, width: float) -> Surfaces:
        """A shed, or a shelter without walls."""
        height, pitch = self.uniform([1.9, 0], [2.7, 0.3])
        base = None if self.chance(0.3) else 0
        pos = block(length, width, lambda x, y: height - pitch * abs(y), self.step, base)
        kind = BUILDING if length * width >= _SMALLEST_BUILDING else OTHER
        return self.painted(pos, kind, self.uniform(0.4, 1.4))

    def _wing(
        self, length: float, width: float, height: float, tone: float, *, flat: bool
    ) -> Surfaces:
        uniform = self.uniform
        pitch, parapet = uniform(0.2, 0.7), uniform(0, 0.6)

        def inset(x: np.ndarray, y: np.ndarray) -> np.ndarray:
            return np.minimum(length / 2 - np.abs(x), width / 2 - np.abs(y))

        roofs: tuple[Top, ...] = (
            lambda x, y: height + parapet * (inset(x, y) < 0.3),
            lambda x, y: height + pitch * (width / 2 - np.abs(y)),  # gabled
            lambda x, y: height + pitch * inset(x, y),  # hipped
            lambda x, y: height + pitch / 3 * (y + width / 2),  # lean-to
        )
        roof = roofs[0 if flat else self.rng.integers(1, len(roofs))]
        eaves = 0 if flat else uniform(0.1, 0.6)
        parts = [block(length, width, roof, self.step, eaves=eaves)]
        parts[0][:, 2] += uniform(0, 0.03) * np.sin(25 * parts[0][:, 0])  # tiles
        for _ in range(self.rng.poisson(length * width / 70)):  # chimneys, vents and dormers
            x, y = uniform(-0.35, 0.35, 2) * [length, width]
            long, wide = uniform(0.4, 0.9, 2) * (1 if self.chance(0.7) else 3)
            top = float(roof(x, y)) + uniform(0.3, 1.4)
            parts.append(moved(block(long, wide, top, self.step, height), x, y))
        return self.painted(np.concatenate(parts), BUILDING, tone)
