"""Augmentations on a `Batch`, on any device: `batch = transform(batch, generator)`.

Each cloud gets its own random draw, padding stays as it is, and the input is never changed. The
generator may live on another device than the batch. `normals` names the feature columns that hold
a normal, as `feature_columns(schema, NORMALS)` finds them.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Generator, Tensor

from pointdata.batch import Batch
from pointdata.datasets.base import COLORS, NORMALS, Framing, Schema
from pointdata.datasets.options import Recipe, check_choice
from pointdata.datasets.scans.framing import FEATURE_LIMIT, ScanFraming
from pointdata.datasets.scans.inputs import HEIGHTS
from pointdata.datasets.shapes import ShapeFraming
from pointdata.errors import DataError
from pointops_core import valid_mask, zero_padding
from pointops_core.layout import lengths_of

Transform = Callable[[Batch, Generator | None], Batch]
Columns = tuple[int, ...]

# Surveys divide vegetation at heights of up to 5 m, so that part is never lifted.
_LIFT_METRES, _LIFT_CELLS = 5.0, 20
# A coarser grid is too sparse to show crowns, or is a room's in centimetres or millimetres.
_COARSEST_LIFTED = 1.0


class Compose:
    """Applies transforms in order."""

    def __init__(self, transforms: Sequence[Transform] = ()) -> None:
        self.transforms = tuple(transforms)

    def __call__(self, batch: Batch, generator: Generator | None = None) -> Batch:
        for transform in self.transforms:
            batch = transform(batch, generator)
        return batch

    def __repr__(self) -> str:
        return f"Compose({list(self.transforms)})"


@dataclass(frozen=True)
class Normalize:
    """Centres each cloud on its mean and scales it to the unit sphere."""

    def __call__(self, batch: Batch, generator: Generator | None = None) -> Batch:
        pos = zero_padding(batch.pos - _mean(batch, batch.pos), batch.lengths)
        radius = pos.norm(dim=2, keepdim=True).amax(1, keepdim=True)
        return _moved(batch, pos / radius.where(radius > 0, 1))


@dataclass(frozen=True)
class Scale:
    """Stretches each axis by its own factor from `low` to `high`."""

    low: float = 0.8
    high: float = 1.2
    normals: Columns = ()

    def __post_init__(self) -> None:
        if not 0 < self.low <= self.high:
            raise DataError(f"Scale needs 0 < low <= high, not {self.low} and {self.high}.")

    def __call__(self, batch: Batch, generator: Generator | None = None) -> Batch:
        factor = _uniform(batch, generator, (1, 3), self.low, self.high)
        batch = _moved(batch, batch.pos * factor)
        return _with_columns(
            batch, self.normals, lambda n: torch.nn.functional.normalize(n / factor, dim=2)
        )


@dataclass(frozen=True)
class Lift:
    """In half of the clouds, raises all that is over `level` above the ground by one distance of up
    to `most`. Crowns and roofs keep their shape, and can no longer be told apart by their height.

    `heights` names a scan's three height features, which change to match, and `cell` is the side of
    its grid cells. Lengths are in the positions' units, so this must come before any scaling.
    """

    heights: Columns
    level: float
    most: float
    cell: float

    def __post_init__(self) -> None:
        if len(self.heights) != len(HEIGHTS) or min(self.level, self.most, self.cell) <= 0:
            raise DataError(f"{self} needs the columns of {HEIGHTS}, and lengths above 0.")

    def __call__(self, batch: Batch, generator: Generator | None = None) -> Batch:
        distance = _uniform(batch, generator, (1, 1), -self.most, self.most).clamp(min=0)
        rise = distance * (_columns(batch, self.heights[:1]) > self.level)

        def lifted(heights: Tensor) -> Tensor:
            over_ground, over_lowest = ((2 * heights[..., 1:]).sinh() * self.cell).split(1, 2)
            lowest_stays = over_ground - over_lowest <= self.level
            lengths = torch.cat([over_ground + rise, over_lowest + rise * lowest_stays], 2)
            linear = (heights[..., :1] + rise).clamp(max=FEATURE_LIMIT)
            return torch.cat([linear, (lengths / self.cell).asinh() / 2], 2)

        batch = _moved(batch, batch.pos + torch.nn.functional.pad(rise, (2, 0)))
        return _with_columns(batch, self.heights, lifted)


@dataclass(frozen=True)
class Jitter:
    """Moves each point by Gaussian noise, by at most `clip` along an axis."""

    sigma: float = 0.01
    clip: float = 0.05

    def __call__(self, batch: Batch, generator: Generator | None = None) -> Batch:
        noise = _random(torch.randn, batch, generator, batch.pos.shape[1:]) * self.sigma
        return _moved(batch, batch.pos + noise.clamp(-self.clip, self.clip))


@dataclass(frozen=True)
class Rotate:
    """Turns each cloud about the axis `up` (2 is z) through the origin, by any angle."""

    up: int = 2
    normals: Columns = ()

    def __call__(self, batch: Batch, generator: Generator | None = None) -> Batch:
        angle = _uniform(batch, generator, (1,), 0, 2 * math.pi)
        cos, sin = angle.cos(), angle.sin()
        i, j = (self.up + 1) % 3, (self.up + 2) % 3

        def turn(vectors: Tensor) -> Tensor:
            # Not a matrix product, which autocast and TF32 would round.
            axes = list(vectors.unbind(2))
            axes[i], axes[j] = cos * axes[i] - sin * axes[j], sin * axes[i] + cos * axes[j]
            return torch.stack(axes, dim=2)

        return _with_columns(_moved(batch, turn(batch.pos)), self.normals, turn)


@dataclass(frozen=True)
class Flip:
    """Mirrors a cloud along `axis` (0 is x), through the origin."""

    axis: int = 0
    probability: float = 0.5
    normals: Columns = ()

    def __call__(self, batch: Batch, generator: Generator | None = None) -> Batch:
        sign = batch.pos.new_ones(len(batch), 1, 3)
        sign[..., self.axis] = torch.where(
            _uniform(batch, generator, (1,)) < self.probability, -1, 1
        )
        return _with_columns(_moved(batch, batch.pos * sign), self.normals, lambda n: n * sign)


@dataclass(frozen=True)
class Shift:
    """Moves each cloud by up to `reach` along each axis."""

    reach: float = 0.1

    def __call__(self, batch: Batch, generator: Generator | None = None) -> Batch:
        return _moved(
            batch, batch.pos + _uniform(batch, generator, (1, 3), -self.reach, self.reach)
        )


@dataclass(frozen=True)
class FeatureDropout:
    """Sets the feature `columns` of a whole cloud to 0, so that a network can do without them."""

    columns: Columns
    probability: float = 0.2

    def __call__(self, batch: Batch, generator: Generator | None = None) -> Batch:
        kept = _uniform(batch, generator, (1, 1)) >= self.probability
        return _with_columns(batch, self.columns, lambda values: values * kept)


@dataclass(frozen=True)
class ColorJitter:
    """Gives each cloud's colour `columns`, from 0 to 1, another brightness, contrast and tint.
    `sigma` is the deviation of the change in brightness."""

    columns: Columns
    sigma: float = 0.15

    def __call__(self, batch: Batch, generator: Generator | None = None) -> Batch:
        noise = _random(torch.randn, batch, generator, (1, 2 + len(self.columns))) * self.sigma
        contrast, shift = (2 * noise[..., :1]).exp(), noise[..., 1:2] + noise[..., 2:] / 2

        def change(colors: Tensor) -> Tensor:
            mean = _mean(batch, colors)
            return (colors - mean) * contrast + mean + shift

        return _with_columns(batch, self.columns, change)


@dataclass(frozen=True)
class PointDropout:
    """PointNet++'s dropout: each cloud draws a rate up to `max_rate`, and at that rate its points
    become copies of the first, with label -1 and weight 0."""

    max_rate: float = 0.875

    def __call__(self, batch: Batch, generator: Generator | None = None) -> Batch:
        rate = _uniform(batch, generator, (1,), 0, self.max_rate)
        dropped = _uniform(batch, generator, batch.labels.shape[1:]) < rate
        dropped &= valid_mask(batch.pos, batch.lengths)

        def first_where_dropped(values: Tensor) -> Tensor:
            return values[:, :1].where(dropped[..., None], values)

        return replace(
            batch,
            pos=first_where_dropped(batch.pos),
            features=None if batch.features is None else first_where_dropped(batch.features),
            labels=batch.labels.masked_fill(dropped, -1),
            weights=None if batch.weights is None else batch.weights.masked_fill(dropped, 0),
        )


def feature_columns(schema: Schema, names: Sequence[str]) -> Columns:
    """Where the features `names` are, or nothing unless the schema has them all."""
    if not set(names) <= set(schema.feature_names):
        return ()
    return tuple(schema.feature_names.index(name) for name in names)


def augmentation(schema: Schema, framing: Framing, recipe: Recipe) -> Compose:
    """A recipe's augmentation. Whatever is not a shape or an object is a scene with z up."""
    check_choice("recipe", recipe, Recipe)
    normals, colors = feature_columns(schema, NORMALS), feature_columns(schema, COLORS)
    shapes = isinstance(framing, ShapeFraming) or getattr(framing, "objects", False)
    if recipe == "paper":
        return Compose([] if shapes else [Rotate(normals=normals), PointDropout()])
    steps: list[Transform] = [] if shapes else [Rotate(normals=normals)]
    if isinstance(framing, ScanFraming):  # sizes tell objects apart, and the grid sets the noise
        cell = framing.grid / (framing.size / 2)
        if shapes:
            steps.append(Scale(0.9, 1.1, normals))
        else:
            heights = feature_columns(schema, HEIGHTS)
            if heights and framing.grid <= _COARSEST_LIFTED:
                level = max(_LIFT_METRES / framing.grid, _LIFT_CELLS) * cell
                steps.append(Lift(heights, level, 3 * level, cell))
            steps += [Flip(normals=normals), Scale(0.8, 1.2, normals)]
            steps += [ColorJitter(colors)] if colors else []
        steps.append(Jitter(0.05 * cell, 0.15 * cell))
    else:
        steps += [Scale(0.8, 1.2, normals), Jitter(0.001, 0.005)]
    if colors:
        steps.append(FeatureDropout(colors))
    return Compose(steps)


def _random(
    draw: Callable[..., Tensor], batch: Batch, generator: Generator | None, shape: Sequence[int]
) -> Tensor:
    """(B, *shape) random numbers with the device and type of the positions."""
    device = batch.pos.device if generator is None else generator.device
    return draw(len(batch), *shape, generator=generator, device=device).to(batch.pos)


def _uniform(
    batch: Batch, generator: Generator | None, shape: Sequence[int], low: float = 0, high: float = 1
) -> Tensor:
    return low + (high - low) * _random(torch.rand, batch, generator, shape)


def _mean(batch: Batch, values: Tensor) -> Tensor:
    """(B, 1, C): the mean of `values` (B, N, C) over each cloud's own points."""
    count = lengths_of(values, batch.lengths).clamp(min=1)
    return zero_padding(values, batch.lengths).sum(1, keepdim=True) / count[:, None, None]


def _unpadded(batch: Batch, new: Tensor, old: Tensor) -> Tensor:
    if batch.lengths is None:
        return new
    return new.where(valid_mask(batch.pos, batch.lengths)[..., None], old)


def _moved(batch: Batch, pos: Tensor) -> Batch:
    return replace(batch, pos=_unpadded(batch, pos, batch.pos))


def _columns(batch: Batch, columns: Columns) -> Tensor:
    """(B, N, len(columns)) of the features."""
    if batch.features is None or max(columns) >= batch.features.shape[2]:
        raise DataError(f"The batch has no feature columns {columns}.")
    # Column by column: a list as an index is copied to the device, which waits for it.
    return torch.stack([batch.features[..., column] for column in columns], 2)


def _with_columns(batch: Batch, columns: Columns, change: Callable[[Tensor], Tensor]) -> Batch:
    if not columns:
        return batch
    old = _columns(batch, columns)
    assert batch.features is not None
    new, features = _unpadded(batch, change(old).to(old.dtype), old), batch.features.clone()
    for column, values in zip(columns, new.unbind(2), strict=True):
        features[..., column] = values
    return replace(batch, features=features)
