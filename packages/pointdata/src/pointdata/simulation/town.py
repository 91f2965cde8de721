"""A square of a made-up town, as points that cover every surface."""

import math
from typing import NamedTuple

import numpy as np

from pointdata.simulation.forms import Top, block, foliage, patches, rectangle, turned

OTHER, GROUND, VEGETATION, BUILDING = 1, 2, 5, 6  # as in LAS

_PLOT = 44.0  # the counts of things are for a square of this side


class Surfaces(NamedTuple):
    pos: np.ndarray  # (N, 3)
    kind: np.ndarray  # (N,) OTHER, GROUND, VEGETATION or BUILDING
    reflectance: np.ndarray  # (N,) about 1


class Town:
    """A square of side `width` about the origin, covered with points `step` apart."""

    def __init__(self, rng: np.random.Generator, width: float, step: float) -> None:
        self.width, self.step, self._rng, self._uniform = width, step, rng, rng.uniform
        self._parts: list[Surfaces] = []
        self._houses: list[tuple[np.ndarray, float]] = []  # centre and radius
        self._street = rng.uniform(0, math.tau)
        self._frequencies = rng.normal(size=(2, 10)) * np.geomspace(0.03, 3, 10)
        self._amplitudes = np.geomspace(rng.uniform(0.1, 1.2), 0.025, 10) * rng.uniform(0.3, 1, 10)
        self._phases = rng.uniform(0, math.tau, 10)
        self._terraces = [self._terrace() for _ in range(rng.integers(1, 4))]
        self._lawns()
        things = (
            (self._house, 2, 6), (self._shed, 0, 4), (self._cars, 2, 9), (self._boundary, 5, 12),
            (self._clutter, 8, 30), (self._bush, 10, 45), (self._tree, 3, 14),
        )  # fmt: skip
        for add, least, most in things:
            for _ in range(int(rng.uniform(least, most) * (width / _PLOT) ** 2)):
                add()

    def surfaces(self) -> Surfaces:
        pos, kind, reflectance = map(np.concatenate, zip(*self._parts, strict=True))
        inside = np.maximum(np.abs(pos[:, 0]), np.abs(pos[:, 1])) <= self.width / 2
        return Surfaces(pos[inside], kind[inside], reflectance[inside])

    def ground(self, xy: np.ndarray) -> np.ndarray:
        """(N,) the height of the terrain at `xy` (N, 2)."""
        z = np.sin((xy @ self._frequencies + self._phases).astype(np.float32)) @ self._amplitudes
        for foot, uphill, rise in self._terraces:
            z += rise * ((xy - foot) @ uphill).clip(0, 1)
        return z

    def _terrace(self) -> tuple[np.ndarray, np.ndarray, float]:
        """A kerb, a bank or a retaining wall: a point on its foot, its gradient and its rise."""
        uphill = turned(np.array([self._rng.choice([20, 20, 1]), 0]), self._uniform(0, math.tau))
        return self._spot(), uphill, self._rng.choice([0.12, 0.12, self._uniform(0.3, 1.2)])

    def _lawns(self) -> None:
        rng, uniform = self._rng, self._uniform
        xy = rectangle(self.width, self.width, self.step)
        z, grass = self.ground(xy), patches(rng, xy, 0.2) > uniform(-1, 1)
        paving = np.where(patches(rng, xy, 0.15) > 0, uniform(0.5, 0.9), uniform(0.7, 1.2))
        pos = np.column_stack([xy, z + grass * rng.exponential(0.02, len(z))])
        self._add(pos, GROUND, np.where(grass, uniform(0.9, 1.2), paving))
        weeds = grass & (patches(rng, xy, 0.7) > uniform(1, 2))
        weeds &= rng.random(len(z)) < uniform(0.3, 0.9)
        xy, z = xy[weeds], z[weeds]
        z += uniform(0.3, 1, len(z)) * (0.25 + 0.1 * patches(rng, xy, 1))
        self._add(np.column_stack([xy, z]), VEGETATION, uniform(0.9, 1.2))

    def _house(self) -> None:
        uniform = self._uniform
        centre, angle, tone = self._spot(6), self._heading(), uniform(0.6, 1.4)
        height = self._rng.choice([uniform(2.5, 4), uniform(4, 9)])
        self._wing(uniform(7, 15), uniform(6, 10), height, centre, angle, tone)
        for wing in range(1, self._rng.integers(1, 4)):
            size = uniform(3, 8), uniform(3, 6), uniform(2.2, 4)
            self._wing(*size, centre + uniform(-6, 6, 2), angle + wing * math.pi / 2, tone)

    def _wing(
        self, length: float, width: float, height: float, at: np.ndarray, angle: float, tone: float
    ) -> None:
        uniform, pitch = self._uniform, self._uniform(0.2, 0.7)

        def inset(x: np.ndarray, y: np.ndarray) -> np.ndarray:
            return np.minimum(length / 2 - np.abs(x), width / 2 - np.abs(y))

        roofs: tuple[Top, ...] = (
            lambda x, y: height + pitch * (width / 2 - np.abs(y)),  # gabled
            lambda x, y: height + pitch * inset(x, y),  # hipped
            lambda x, y: height + 0.3 * (inset(x, y) < 0.3),  # flat, with a parapet
            lambda x, y: height + pitch / 3 * (y + width / 2),  # lean-to
        )
        roof = roofs[self._rng.integers(len(roofs))]
        pos = block(length, width, roof, self.step, eaves=0.35 * (min(length, width) > 4))
        pos[:, 2] += uniform(0, 0.03) * np.sin(25 * pos[:, 0])  # tiles
        if uniform() < 0.6:
            x, y = uniform(-0.3, 0.3, 2) * [length, width]
            chimney = block(0.5, 0.7, float(roof(x, y)) + uniform(0.5, 1.2), self.step, height)
            pos = np.concatenate([pos, chimney + np.array([x, y, 0])])
        self._add(self._placed(pos, at, angle), BUILDING, tone * uniform(0.85, 1.15))
        self._houses.append((at, (length + width) / 4))

    def _shed(self) -> None:
        uniform = self._uniform
        height, pitch = uniform(1.9, 2.6), uniform(0, 0.3)
        pos = block(uniform(2, 4), uniform(2, 3), lambda x, y: height - pitch * abs(y), self.step)
        self._add(self._placed(pos, self._spot(1), self._heading()), BUILDING, uniform(0.4, 1.4))

    def _cars(self) -> None:
        first, angle = self._spot(2), self._heading()
        for bay in range(self._rng.integers(1, 4)):
            self._car(first + turned(np.array([0, 2.6 * bay]), angle), angle)

    def _car(self, at: np.ndarray, angle: float) -> None:
        uniform = self._uniform
        if uniform() < 0.2:  # a van
            length, width, height = uniform([4.8, 1.9, 1.9], [7, 2.3, 3])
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
        paint = math.exp(uniform(-1.5, 0.5)) * np.where(glass, uniform(0.1, 0.7), 1)
        self._add(self._placed(pos, at, angle), OTHER, paint, mottle=0.3)

    def _boundary(self) -> None:
        """A wall or a fence, a hedge, or one beside the other."""
        rng, uniform = self._rng, self._uniform
        at, angle, length, choice = self._spot(), self._heading(), uniform(4, 22), uniform()
        if choice < 0.7:
            pos = block(length, uniform(0.1, 0.35), uniform(0.4, 2.2), self.step)
            if uniform() < 0.35:
                pos = pos[rng.random(len(pos)) < uniform(0.05, 0.4)]
            self._add(self._placed(pos, at, angle, draped=True), OTHER, uniform(0.5, 1.4))
        if choice > 0.45:
            radii = uniform([0.2 * length, 0.3, 0.4], [0.5 * length, 1, 1.6])
            leaves = uniform(0.6, 2.5), uniform(0.03, 0.3), rng.choice([3, 6, 10])
            pos = foliage(rng, radii, self.step, *leaves) + radii * [0, uniform(0.5, 1.3), 0.9]
            self._add(self._placed(pos, at, angle, draped=True), VEGETATION, uniform(0.85, 1.3))

    def _clutter(self) -> None:
        """A pole, a bin or a table, or something the size of a skip or an awning."""
        uniform, choice = self._uniform, self._uniform()
        pole = choice < 0.15
        if pole:
            length, width, height = uniform([0.1, 0.1, 1], [0.25, 0.25, 9])
        elif choice < 0.9:
            length, width, height = uniform([0.4, 0.4, 0.2], [2.2, 1.3, 1.4])
        else:
            length, width, height = uniform([2, 2, 0.6], [3.5, 3, 2.5])
        tilt = uniform(-0.2, 0.2) * self._rng.integers(2)
        base = 0 if pole or uniform() < 0.6 else None
        pos = block(length, width, lambda x, y: height + tilt * x, self.step, base)
        self._add(self._placed(pos, self._spot(), self._heading()), OTHER, uniform(0.3, 1.5), 0.2)

    def _bush(self) -> None:
        uniform = self._uniform
        size = math.exp(uniform(-1.1, 0.6))
        radii = size * uniform(0.6, 1.3, 3)
        pos = foliage(self._rng, radii, self.step, uniform(0.3, 2), size * uniform(0.05, 0.35))
        pos[:, 2] += radii[2] * uniform(0, 0.9)
        self._add(self._placed(pos, self._spot()), VEGETATION, uniform(0.8, 1.3))

    def _tree(self) -> None:
        uniform, at = self._uniform, self._spot()
        radii = math.exp(uniform(0.2, 1.7)) * np.array([1, 1, uniform(0.6, 1.6)])
        height = radii[2] + uniform(0.5, 2 * radii[0])
        boughs, cover, tone = self._rng.integers(1, 9), uniform(0.15, 1.4), uniform(0.8, 1.25)
        for _ in range(boughs):
            share = 1 if boughs == 1 else uniform(0.35, 0.7)
            pos = foliage(self._rng, share * radii, self.step, cover, uniform(0.1, 0.5))
            pos += uniform(-1, 1, 3) * radii * (1 - share) + [0, 0, height]
            self._add(self._placed(pos, at), VEGETATION, tone)
        self._add(self._placed(block(0.25, 0.25, height, self.step), at), VEGETATION, 0.7)

    def _spot(self, clearance: float = 0) -> np.ndarray:
        """Somewhere this far from the houses, if that is easily found."""
        for spot in self._uniform(-0.5, 0.5, (20, 2)) * self.width:
            if all(math.dist(spot, at) > radius + clearance for at, radius in self._houses):
                break
        return spot

    def _heading(self) -> float:
        """Most things are square to the street."""
        if self._uniform() < 0.2:
            return self._uniform(0, math.tau)
        return self._street + int(self._rng.integers(4)) * math.pi / 2

    def _placed(
        self, pos: np.ndarray, at: np.ndarray, angle: float = 0, draped: bool = False
    ) -> np.ndarray:
        xy = turned(pos[:, :2], angle) + at
        return np.column_stack([xy, pos[:, 2] + self.ground(xy if draped else at[None])])

    def _add(
        self, pos: np.ndarray, kind: int, reflectance: np.ndarray | float, mottle: float = 0.1
    ) -> None:
        varied = reflectance * np.exp(mottle * patches(self._rng, pos[:, :2], 2))
        kinds = np.full(len(pos), kind, np.uint8)
        self._parts.append(Surfaces(pos.astype(np.float32), kinds, varied.astype(np.float32)))
