"""A square of a made-up town: a street along x, and rows of plots on either side."""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from pointdata.simulation.buildings import Buildings
from pointdata.simulation.forms import patches, rectangle, turned
from pointdata.simulation.furniture import Furniture
from pointdata.simulation.plants import Plants
from pointdata.simulation.surfaces import GROUND, Maker, Surfaces, joined

Box = np.ndarray  # (2, 2): the lowest and the highest x and y

_ACROSS = math.pi / 2
_KERB = 0.12
_CAR = np.array([4.6, 1.9])


class Town(Maker):
    """A square of side `width` about the origin, with the street at any angle to its sides."""

    def __init__(self, rng: np.random.Generator, width: float, step: float) -> None:
        super().__init__(rng, step)
        self._buildings, self._plants = Buildings(rng, step), Plants(rng, step)
        self._furniture = Furniture(rng, step)
        self._width, self._reach, self._bearing = width, 0.71 * width, rng.uniform(0, math.tau)
        hills = (
            rng.normal(size=(10, 2)) * np.geomspace(0.03, 3, 10)[:, None],
            rng.uniform(0.3, 1, 10) * np.geomspace(rng.uniform(0.1, 1.2), 0.015, 10),
            rng.uniform(0, math.tau, (10, 1)),
        )
        self._frequencies, self._amplitudes, self._phases = (a.astype(np.float32) for a in hills)
        self._kerbs = rng.uniform(-0.45, 0.45) * width + rng.uniform(2.5, 7) * np.array([-1, 1])
        self._terraces = [self._terrace() for _ in range(rng.integers(3))]
        self._parts: list[Surfaces] = []
        self._taken: list[Box] = []
        self._gardens: list[Box] = []
        self._lushness = rng.uniform(0.7, 2.2)
        for side, kerb in zip((-1, 1), self._kerbs, strict=True):
            pavement = rng.uniform(1.2, 4.5)
            self._roadside(kerb, side, pavement)
            for plot in self._plots(kerb + side * pavement, side):
                self._plot(plot)

    def surfaces(self) -> Surfaces:
        pos, kind, reflectance = joined([self._floor(), *self._parts])
        pos[:, :2] = turned(pos[:, :2], self._bearing)
        inside = np.maximum(np.abs(pos[:, 0]), np.abs(pos[:, 1])) <= self._width / 2
        return Surfaces(pos[inside], kind[inside], reflectance[inside])

    def ground(self, xy: np.ndarray) -> np.ndarray:
        """(N,) the height of the terrain at `xy` (N, 2), which is turned as `surfaces` are."""
        return self._level(turned(xy, -self._bearing))

    def _level(self, xy: np.ndarray) -> np.ndarray:
        z = self._amplitudes @ np.sin(self._frequencies @ xy.astype(np.float32).T + self._phases)
        for foot, uphill, rise in self._terraces:
            z += rise * (xy @ uphill - foot @ uphill).clip(0, 1)
        return z - _KERB * ((self._kerbs[0] < xy[:, 1]) & (xy[:, 1] < self._kerbs[1]))

    def _terrace(self) -> tuple[np.ndarray, np.ndarray, float]:
        """A step, a bank or a retaining wall: a point on its foot, its gradient and its rise."""
        uphill = turned(np.array([self.rng.choice([20, 1, 0.5]), 0]), self._heading())
        rise = _KERB if self.chance(0.5) else self.uniform(0.3, 1.2)
        return self.uniform(-0.5, 0.5, 2) * self._width, uphill, rise

    def _floor(self) -> Surfaces:
        """Paving, with grass over parts of the gardens."""
        rng, uniform = self.rng, self.uniform
        xy = turned(rectangle(self._width, self._width, self.step), -self._bearing)
        (x, y), grass = np.ascontiguousarray(xy.T), np.zeros(len(xy), bool)
        for low, high in self._gardens:
            grass |= (low[0] < x) & (x < high[0]) & (low[1] < y) & (y < high[1])
        grass &= patches(rng, xy, 0.25) > uniform(-1.5, 0.5)
        z = self._level(xy) + grass * rng.exponential(uniform(0.01, 0.04), len(xy))
        paving = np.where(patches(rng, xy, 0.15) > 0, uniform(0.45, 0.9), uniform(0.6, 1.2))
        tone = np.where(grass, uniform(0.9, 1.25), paving)
        return self.painted(np.column_stack([xy, z]), GROUND, tone)

    def _roadside(self, kerb: float, side: int, pavement: float) -> None:
        uniform, furniture = self.uniform, self._furniture
        if self.chance(0.6):
            self._park(-self._reach, self._reach, kerb - side * 1.1, across=self.chance(0.25))
        if self.chance(0.4):
            radius = math.exp(uniform(0.3, 1.6))
            for x in self._row(2 * radius + uniform(1, 8)):
                tree = partial(self._plants.tree, radius * uniform(0.8, 1.2))
                self._put(tree, (x, kerb + side * pavement / 2), radius=radius)
        for x in self._row(uniform(3, 14)):
            make = furniture.pole if self.chance(0.65) else furniture.clutter
            self._put(make, (x, kerb + side * uniform(0.3, pavement)), (side + 1) * _ACROSS)

    def _plots(self, front: float, side: int) -> Iterator[Box]:
        """Those in view, from the line y = `front` outwards."""
        while side * front < self._reach:
            back = front + side * self.uniform(18, 36)
            edges = np.cumsum(self.uniform(11, 32, int(self._reach / 5) + 4)) - self._reach - 32
            for left, right in itertools.pairwise(edges):
                plot = np.sort([[left, front], [right, back]], axis=0)
                if self._in_view(plot.mean(axis=0), math.dist(*plot) / 2):
                    yield plot
            front = back

    def _plot(self, plot: Box) -> None:
        uniform, size, use = self.uniform, plot[1] - plot[0], self.uniform()
        car_park = use < 0.08
        if car_park:
            for y in np.arange(plot[0, 1] + 3, plot[1, 1] - 2, uniform(7, 11)):
                self._park(plot[0, 0] + 1.5, plot[1, 0] - 1.5, y, across=True)
        elif use < 0.28:
            self._build(self._buildings.flats, np.array([size[0] - 1, uniform(9, 14)]), plot)
        elif use < 0.92:
            self._build(self._buildings.house, uniform([7, 6], [min(size[0] - 2, 17), 11]), plot)
            for _ in range(self.rng.integers(3)):
                self._build(self._buildings.shed, uniform([1.5, 1.5], [5, 3.2]), plot)
            if self.chance(0.6):
                self._build(lambda *_: self._furniture.car(), _CAR, plot)
        # Its other two sides belong to its neighbours.
        self._boundary(plot[0], 0, size[0])
        self._boundary(plot[0], _ACROSS, size[1])
        for _ in self._scattered(plot, 1):
            self._put(self._furniture.clutter, self._spot(plot, beside=0.6), self._heading())
        self._plant(plot, self._lushness * (0.25 if car_park else uniform(0.4, 1.6)))
        if not car_park:
            self._gardens.append(plot)

    def _plant(self, plot: Box, lushness: float) -> None:
        uniform, plants = self.uniform, self._plants
        for _ in self._scattered(plot, 0.5 * lushness):
            radius = math.exp(uniform(0, 1.5) if self.chance(0.9) else uniform(1.5, 2))
            self._put(partial(plants.tree, radius), self._spot(plot, radius / 2), radius=radius)
        for _ in self._scattered(plot, 1.5 * lushness):
            middle, radius = self._spot(plot, beside=0.5), math.exp(uniform(-1.1, 0.4))
            for offset in self.rng.normal(0, 1.3 * radius, (self.rng.geometric(0.4), 2)):
                self._put(partial(plants.bush, radius * uniform(0.6, 1.4)), middle + offset)
        for _ in self._scattered(plot, 1.8 * lushness):
            bed = partial(plants.bed, *uniform([0.8, 0.6], [6, 3]))
            self._put(bed, self._spot(plot, beside=0.5), self._heading(), draped=True)
        for _ in self._scattered(plot, 0.12 * lushness):
            hedge = partial(plants.hedge, uniform(1.5, 9))
            self._put(hedge, self._spot(plot, 1), self._heading(), draped=True)

    def _boundary(self, start: np.ndarray, angle: float, length: float) -> None:
        """Stretches of wall, of hedge, or of one beside the other, with gaps."""
        cuts = np.sort([0, length, *self.uniform(0, length, self.rng.integers(3))])
        for begin, end in itertools.pairwise(cuts):
            middle, span = (begin + end) / 2, end - begin
            aside = self.rng.choice([-1, 1]) * self.uniform(0.3, 1)
            for make, offset, share in (
                (self._furniture.wall, 0, 0.6),
                (self._plants.hedge, aside, 0.35),
            ):
                if span > 1.5 and self.chance(share):
                    at = start + turned(np.array([middle, offset]), angle)
                    self._put(partial(make, span), at, angle, radius=span / 2, draped=True)

    def _park(self, left: float, right: float, y: float, *, across: bool) -> None:
        """A row of parking bays, some of them empty."""
        share, bay = self.uniform(0.15, 0.7), 2.6 if across else 5.8
        half = (_CAR[::-1] if across else _CAR) / 2
        for x in np.arange(left, right, bay):
            if self.chance(share):
                at = np.array([x, y]) + self.rng.normal(0, 0.15, 2)
                angle = across * _ACROSS + self.rng.integers(2) * math.pi + self.rng.normal(0, 0.04)
                self._put(self._furniture.car, at, angle)
                self._taken.append(np.array([at - half, at + half]))

    def _build(self, make: Callable[[float, float], Surfaces], size: np.ndarray, plot: Box) -> None:
        """Something solid on free ground within the plot, if there is some."""
        turn = self.chance(0.4) and size[0] < np.ptp(plot[:, 1])
        half = (size[::-1] if turn else size) / 2
        at = self._spot(np.sort([plot[0] + half, plot[1] - half], axis=0), half)
        if self._free(at, half):
            self._put(partial(make, *size), at, turn * _ACROSS, radius=half.max() + 4)
            self._taken.append(np.array([at - half, at + half]))

    def _spot(
        self, plot: Box, clearance: np.ndarray | float = 0.3, beside: float = 0
    ) -> np.ndarray:
        """Free ground in the plot, if that is easily found. With the probability `beside`, it is
        next to the plot's edge or to something solid."""
        hugs = self.chance(beside)
        for spot in self.uniform(plot[0], plot[1], (30, 2)):
            near = np.abs(plot - spot).min() < 1.2 or not self._free(spot, 1.2)
            if self._free(spot, clearance) and (near or not hugs):
                break
        return spot

    def _free(self, at: np.ndarray, clearance: np.ndarray | float) -> bool:
        low, high = np.reshape(self._taken, (-1, 2, 2)).swapaxes(0, 1)
        return not ((low - clearance < at) & (at < high + clearance)).all(axis=1).any()

    def _scattered(self, plot: Box, density: float) -> range:
        """A count for a `density` of things in 100 square metres."""
        return range(self.rng.poisson(density * np.ptp(plot, axis=0).prod() / 100))

    def _row(self, spacing: float) -> np.ndarray:
        return np.arange(-self._reach + self.uniform(0, spacing), self._reach, spacing)

    def _heading(self) -> float:
        """Most things are square to the street."""
        return self.uniform(0, math.tau) if self.chance(0.2) else self.rng.integers(4) * _ACROSS

    def _in_view(self, at: np.ndarray, radius: float) -> bool:
        return bool(np.abs(turned(at, self._bearing)).max() < self._width / 2 + radius)

    def _put(
        self,
        make: Callable[[], Surfaces],
        at: np.ndarray | tuple[float, float],
        angle: float = 0,
        *,
        radius: float = 2,
        draped: bool = False,
    ) -> None:
        """Make a thing that reaches `radius`, if it is in view. `draped` bends it to the ground."""
        if self._in_view(place := np.asarray(at), radius):
            thing = make()
            xy = turned(thing.pos[:, :2], angle) + place
            z = thing.pos[:, 2] + self._level(xy if draped else place[None])
            self._parts.append(thing._replace(pos=np.column_stack([xy, z]).astype(np.float32)))
