"""What an airborne scanner records of surfaces in one pass."""

import math
from typing import NamedTuple

import numpy as np

from pointdata.simulation.forms import rectangle, turned
from pointdata.simulation.surfaces import Surfaces

_RAYS = 9  # a pulse is a square of 3 by 3 parallel rays
_RANGE_NOISE = 0.018
_RESOLUTIONS = (0.45, 0.9)  # the least distance between two echoes of a pulse
_MAX_RETURNS = 5


class Echoes(NamedTuple):
    pos: np.ndarray  # (N, 3)
    kind: np.ndarray  # (N,) of the surface that sent back the most light
    energy: np.ndarray  # (N,) about 1 from a surface that stops the whole pulse
    number: np.ndarray  # (N,) within its pulse, from 1
    total: np.ndarray  # (N,) the echoes of its pulse


def fly(
    rng: np.random.Generator, surfaces: Surfaces, tilt: float, spacing: float, ray: float
) -> Echoes:
    """The echoes of pulses about `spacing` apart, sent at the angle `tilt` from the vertical.

    Each ray, `ray` wide, stops at the first surface. Hits close in range merge into one echo, so
    edges and leaves give several echoes, and what is hidden gives none.
    """
    heading = rng.uniform(0, math.tau)
    slant = turned(np.array([math.tan(tilt), 0], np.float32), heading).astype(np.float32)
    heights = np.ascontiguousarray(surfaces.pos[:, 2])
    shadows = surfaces.pos[:, :2] + heights[:, None] * slant  # along the rays, on z = 0
    reach = float(np.abs(shadows).max())
    side = int(2 * reach / ray) + 5

    def pixels(xy: np.ndarray) -> np.ndarray:
        column, row = ((xy + reach) / ray + 2).astype(np.int64).T
        return column * side + row

    pixel, highest = pixels(shadows), np.full(side**2, -np.inf, np.float32)
    np.maximum.at(highest, pixel, heights)
    seen, lit = np.full(side**2, -1), np.flatnonzero(heights == highest[pixel])
    seen[pixel[lit]] = lit

    pulses = rectangle(3 * reach, 3 * reach, spacing) * rng.uniform(0.85, 1.15, 2)
    pulses = turned(pulses + rng.normal(0, spacing / 7, pulses.shape), heading)
    pulses = pulses[(np.abs(pulses) <= reach).all(axis=1)]
    hits = seen[pixels(pulses)[:, None] + np.add.outer([-side, 0, side], [-1, 0, 1]).ravel()]
    whole = (hits >= 0).all(axis=1)
    pulses, hits = pulses[whole], hits[whole]
    hits = np.take_along_axis(hits, np.argsort(-heights[hits], axis=1), axis=1)

    resolution = rng.uniform(*_RESOLUTIONS)
    apart = -np.diff(heights[hits], axis=1, prepend=np.inf) > resolution
    echo, pulse, hits = np.cumsum(apart) - 1, np.flatnonzero(apart) // _RAYS, hits.ravel()
    light = np.zeros((len(pulse), surfaces.kind.max() + 1))
    np.add.at(light, (echo, surfaces.kind[hits]), surfaces.reflectance[hits])
    energy = light.sum(axis=1)
    z = np.bincount(echo, surfaces.reflectance[hits] * heights[hits]) / energy
    z += rng.normal(0, _RANGE_NOISE, len(z))
    energy *= rng.lognormal(0, 0.13, len(z)) / _RAYS

    heard = energy > rng.uniform(0.05, 0.13)
    pulse, z = pulse[heard], z[heard]
    misalignment = rng.normal(0, 0.015)  # between passes
    return Echoes(
        np.column_stack([pulses[pulse] - z[:, None] * slant, z + misalignment]),
        light[heard].argmax(axis=1),
        energy[heard],
        np.minimum(np.arange(len(pulse)) - np.searchsorted(pulse, pulse) + 1, _MAX_RETURNS),
        np.minimum(np.bincount(pulse)[pulse], _MAX_RETURNS),
    )
