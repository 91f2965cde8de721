"""Simulated tiles to train on beside a few real ones, with the same framing and classes."""

import itertools
import logging
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from pointdata import write
from pointdata.datasets.base import Sample
from pointdata.datasets.cache import cache_folder
from pointdata.datasets.options import DataOptions
from pointdata.datasets.scans.dataset import Scans
from pointdata.datasets.scans.inputs import HEIGHT
from pointdata.errors import DataError
from pointdata.simulation.surfaces import BUILDING, GROUND
from pointdata.simulation.tile import CELLS_ACROSS, Layers, simulate_tile

TILES = 200
MAX_CROPS = 50  # more real data than this shows as many things as the simulation does

_VERSION = 3  # part of the folder's name: raise it when the tiles change
_VEGETATION = (3, 4, 5)
_GRIDS = (0.1, 0.3)  # finer scans are seldom airborne, and coarser ones show no small things
_MAX_THREADS = 4
_STRAYS = 0.02
_GROUND_HEIGHT, _BUILDING_HEIGHT = 0.5, 2.0


class _Tiles(Scans):
    log_level = logging.DEBUG


class Simulation:
    """Crops of simulated tiles that pass for those of `real`. The tiles are made on first use, and
    kept in the cache folder.

    Raises DataError, with the reason, if the samples `names` of `real` are not a few airborne
    tiles with LAS's standard classes.
    """

    def __init__(self, real: Scans, names: list[str]) -> None:
        _check_framing(real, names)
        self._real, self._layers = real, _layers(real, names)
        self._tiles: Scans | None = None

    def prepare(self) -> Scans:
        """The tiles, as a data set."""
        if self._tiles is None:
            framing = self._real.framing
            options = DataOptions(
                points=framing.points,
                inputs=list(framing.inputs),
                grid_size=framing.grid,
                crop_size=framing.size,
                code_1="class",
                objects=False,
            )
            folder = _written(framing.grid, self._layers)
            try:
                self._tiles = _Tiles(folder, options)
            except DataError as error:
                raise DataError(
                    f"{error}\nDelete {folder} to have its tiles made again."
                ) from error
        return self._tiles

    def draw(self, rng: np.random.Generator) -> Sample:
        tiles = self.prepare()
        crop = tiles.draw(str(rng.choice([*itertools.chain(*tiles.splits.values())])), rng)
        classes = self._real.classes_of(np.array([*tiles.schema.class_codes, -1]))
        labels = classes[crop.labels]
        return replace(crop, labels=labels, weights=self._real.class_weights[labels])


def _check_framing(real: Scans, names: list[str]) -> None:
    framing = real.framing
    if framing.objects or not real.las_labels:
        raise DataError("the files are not scenes with LAS's classification")
    if set(framing.inputs) - {"intensity"} != {"returns", HEIGHT}:
        raise DataError("the inputs must be returns, height and perhaps intensity, and no others")
    if not _GRIDS[0] <= framing.grid <= _GRIDS[1] or framing.size > CELLS_ACROSS * framing.grid:
        raise DataError(
            f"the grid must be from {_GRIDS[0]} to {_GRIDS[1]} m, with at most {CELLS_ACROSS} "
            "cells across a crop"
        )
    if real.crops(names) > MAX_CROPS:
        raise DataError(
            f"the labelled cells must fill at most {MAX_CROPS} crops of {framing.points:,} --points"
        )


def _layers(real: Scans, names: list[str]) -> Layers:
    """Where the real tiles divide their vegetation, once their codes prove to be standard."""
    codes, heights = map(np.concatenate, zip(*map(real.coded_heights, names), strict=True))
    found = {int(code): heights[codes == code] for code in np.unique(codes)}
    plants = [code for code in _VEGETATION if code in found]
    if not (plants and GROUND in found and BUILDING in found):
        raise DataError("the codes must include ground (2), vegetation (3 to 5) and building (6)")
    middles = [np.median(found[code]) for code in (GROUND, *plants)]
    # Plants beyond the range of the classes present take a code that is not a class.
    starts = [0 if plants[0] == _VEGETATION[0] else np.quantile(found[plants[0]], _STRAYS)]
    starts += [_cut(found[lower], found[upper]) for lower, upper in itertools.pairwise(plants)]
    if plants[-1] != _VEGETATION[-1]:
        starts.append(np.quantile(found[plants[-1]], 1 - _STRAYS))
        plants.append(_VEGETATION[-1])
    rising = middles == sorted(middles) and starts == sorted(starts)
    if not rising or middles[0] > _GROUND_HEIGHT or np.median(found[BUILDING]) < _BUILDING_HEIGHT:
        raise DataError("the heights of codes 2 to 6 do not suit ground, vegetation and buildings")
    rounded = (round(max(float(start - middles[0]), 0), 1) for start in starts)
    return tuple(zip(plants, rounded, strict=True))


def _cut(lower: np.ndarray, upper: np.ndarray) -> float:
    """The height that leaves the fewest of either on the wrong side."""
    heights = np.concatenate([lower, upper])
    order = np.argsort(heights)
    return float(heights[order[np.cumsum(np.where(order < len(lower), 1, -1)).argmax()]])


def _written(grid: float, layers: Layers) -> Path:
    """The folder of the tiles, after writing those that it lacks."""
    from filelock import FileLock
    from tqdm import tqdm

    name = "-".join(map(str, (_VERSION, TILES, grid, *itertools.chain(*layers))))
    # Hidden, so that a data folder that holds the cache does not take the tiles for its own.
    folder = cache_folder() / ".simulated" / name
    paths = {seed: folder / f"{seed}.laz" for seed in range(TILES)}
    folder.mkdir(parents=True, exist_ok=True)
    threads = min(os.cpu_count() or 1, _MAX_THREADS)
    with FileLock(f"{folder}.lock"), ThreadPoolExecutor(threads) as pool:
        missing = [seed for seed, path in paths.items() if not path.exists()]
        done = pool.map(lambda seed: write(paths[seed], simulate_tile(seed, grid, layers)), missing)
        list(tqdm(done, "Simulating", len(missing), leave=False, disable=None, unit="tile"))
    return folder
