"""Labelling an airborne scene that is in memory: all of prediction but reading and writing."""

import itertools
import math
from dataclasses import replace

import numpy as np

import pointdata
from lpn_benchmark.cases import OURS
from lpn_benchmark.work import Bench, Skip, Work
from lpn_benchmark.work.commands import fit
from pointdata import PointCloud
from pointdata.formats.registry import is_las
from pointdata.simulation.tile import simulate_tile

_GRID = 0.14  # metres; it gives the density of a national survey
_LAYERS = ((3, 0.0), (4, 0.5), (5, 1.5))
_TILES = 4


def scene(bench: Bench, points: int) -> Work:
    """`Run.predict` on the user's LAS or LAZ file, or on simulated tiles, laid side by side."""
    if bench.data is not None and bench.data.is_file() and is_las(bench.data):
        source, tiles = bench.data, [pointdata.read(bench.data)]
        if not len(tiles[0]):
            raise Skip("the file has no points")
    else:
        tiles = [simulate_tile(seed, _GRID, _LAYERS) for seed in range(_TILES)]
        source = bench.scratch / "tiles.las"
        pointdata.write(source, _side_by_side(tiles, sum(map(len, tiles))))
    run = fit(bench, data=source, steps=1, batch_size=1, model="lpn_next", overwrite=True)
    cloud = _side_by_side(tiles, points)
    return Work({OURS: lambda: run.predict(cloud, allow_mismatch=True)})


def _side_by_side(tiles: list[PointCloud], points: int) -> PointCloud:
    """Copies of tiles of one extent, in a square. The last is cut to a strip to make `points`."""
    pitch = np.ptp(tiles[0].pos, axis=0) * [1, 1, 0]
    across = math.ceil(math.sqrt(points * len(tiles) / sum(map(len, tiles))))
    copies: list[PointCloud] = []
    for number, tile in enumerate(itertools.cycle(tiles)):
        if len(tile) > points:
            tile = tile[np.sort(np.argsort(tile.pos[:, 1])[:points])]
        copies.append(replace(tile, pos=tile.pos + pitch * [*divmod(number, across), 0]))
        if not (points := points - len(tile)):
            break
    fields = {name: np.concatenate([c.fields[name] for c in copies]) for name in tiles[0].fields}
    return PointCloud(np.concatenate([copy.pos for copy in copies]), fields, tiles[0].source)
