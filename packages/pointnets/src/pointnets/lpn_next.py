"""lpn_next: a deep single-resolution encoder with a light decoder, on the lean blocks."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from lean_blocks import (
    Geometry,
    LeanHead,
    Linear,
    Merge,
    Norm,
    Transition,
    lean_grouping,
    max_over_points,
)
from pointops_core import Neighbors, knn, take_rows

from . import descriptors
from .registry import ModelConfig, configure, register_model
from .segmenter import Inputs, Segmenter

# For upright scenes.
_NEAREST = 6  # neighbours in the smaller of the two neighbourhoods whose shape is measured
_COLUMN = 12  # neighbours in plan
_SHAPED_LEVELS = 3
_VERTICAL_SCALE = 3.0  # classes differ by smaller steps in height than in plan


@dataclass(frozen=True, kw_only=True)
class NextConfig(ModelConfig):
    """The tuples have an entry for each level, finest first."""

    widths: tuple[int, ...] = (32, 64, 128, 256)
    depths: tuple[int, ...] = (1, 2, 2, 2)
    decoder_widths: tuple[int, ...] = (64, 96, 128, 192)
    neighbors: int = 16
    share: float = 0.25
    """Share of a level's points that the next one keeps."""
    expansion: int = 2
    """Width of each block's MLP, as a multiple of the level's."""
    head_width: int = 64
    dropout: float = 0.0
    offset_scale: float = 3.0
    """The length that a level's mean neighbour distance is scaled to."""
    relative: bool = True
    """Pool differences of features. Otherwise pool the features and apply ReLU, as convPN does."""
    zero_init: bool = False
    """Start each block's MLP at zero."""
    upright: bool = False
    """For scenes with z up: also read local shape, texture, height bands and vertical columns."""
    height_feature: int | None = None
    """The feature that an upright network cuts into bands, from 0 to 2.4. By default it cuts z."""

    def __post_init__(self) -> None:
        if not len(self.widths) == len(self.depths) == len(self.decoder_widths) > 0:
            raise ValueError("widths, depths and decoder_widths need one entry for each level")
        if not 0 < self.share < 1:
            raise ValueError(f"share must be above 0 and below 1, not {self.share}")
        if self.height_feature not in (None, *range(self.in_channels)):
            raise ValueError(f"height_feature {self.height_feature} is not one of the features")
        self.require_positive("widths", "decoder_widths", "expansion", "head_width")
        self.require_positive("neighbors", "offset_scale")


class Pool(nn.Module):
    """Low-memory grouping and its norm."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.feature_layer = nn.Linear(in_channels, out_channels, bias=False)
        self.offset_layer = nn.Linear(3, out_channels, bias=False)
        self.norm = Norm(out_channels)

    def forward(
        self,
        features: Tensor,
        pos: Tensor,
        index: Tensor,
        lengths: Tensor | None,
        residual: Tensor,
        relu: bool = False,
        **options: Any,
    ) -> Tensor:
        weights = self.feature_layer.weight, self.offset_layer.weight
        pooled = lean_grouping(features, pos, index, *weights, **options)
        return self.norm(pooled, lengths, relu=relu, residual=residual)


class NextBlock(nn.Module):
    """Two residual steps: pool the neighbours' differences, then an MLP on each point."""

    def __init__(self, channels: int, config: NextConfig) -> None:
        super().__init__()
        self.relative = config.relative
        self.pool = Pool(channels, channels)
        self.expand = Transition(channels, config.expansion * channels)
        self.reduce = Linear(config.expansion * channels, channels, bias=False)
        self.norm = Norm(channels)
        if config.zero_init:
            nn.init.zeros_(self.norm.weight)

    def forward(self, x: Tensor, pos: Tensor, index: Tensor, lengths: Tensor | None) -> Tensor:
        x = self.pool(x, pos, index, lengths, x, relu=not self.relative, relative=self.relative)
        return self.norm(self.reduce(self.expand(x, lengths)), lengths, residual=x)


def _spacing(neighbors: Neighbors) -> Tensor:
    """(B, 1, 1): each cloud's mean distance to a neighbour, or 1 if that is 0."""
    found = neighbors.index >= 0
    total = torch.where(found, neighbors.distance, 0).sum((1, 2), keepdim=True)
    return torch.where(total > 0, total / found.sum((1, 2), keepdim=True), 1)


def _stretched(pos: Tensor, vertical: float) -> Tensor:
    return torch.cat([pos[..., :2], vertical * pos[..., 2:]], 2)


class UprightStem(Transition):
    """A layer on each point's inputs and descriptors, then pooling over the points nearest in plan,
    which reaches through a canopy or a roof where a sphere of neighbours cannot."""

    def __init__(self, in_channels: int, config: NextConfig) -> None:
        fixed = 2 * descriptors.SHAPE_WIDTH + descriptors.COLUMN_WIDTH + descriptors.BANDS
        super().__init__(in_channels + 2 * config.in_channels + fixed, config.widths[0])
        self.pool = Pool(config.widths[0], config.widths[0])
        self.height_feature = config.height_feature

    def forward(  # type: ignore[override]
        self, own: Tensor, inputs: Inputs, pos: Tensor, index: Tensor
    ) -> Tensor:
        lengths, feature = inputs.lengths, self.height_feature
        # The search is on unscaled positions, since the scale's rounding would reorder ties.
        plan = _stretched(inputs.pos, 0)
        column = knn(plan, plan, _COLUMN, lengths=lengths, query_lengths=lengths, check=False).index
        height = inputs.pos[..., 2] if feature is None else inputs.features[..., feature]
        offsets = descriptors.offsets(pos, index)
        described = (
            descriptors.local_shape(offsets),
            descriptors.local_shape(offsets[:, :, :_NEAREST]),
            descriptors.column_profile(descriptors.offsets(pos[..., 2:], column)[:, 0]),
            descriptors.texture(inputs.features, index),
            descriptors.bands(height[..., None]),
        )
        x = torch.cat([own, *(part.to(own.dtype) for part in described)], 2)
        x = super().forward(x, lengths)
        return self.pool(x, _stretched(pos, 0), column, lengths, x, relative=True)


class LpnNext(Segmenter):
    """Blocks at each level, strided pooling between levels, and one decoder layer for each."""

    lean = True
    config: NextConfig

    def __init__(self, config: NextConfig) -> None:
        super().__init__(config)
        widths, decoder = config.widths, config.decoder_widths
        own = 3 + config.in_channels + config.num_categories
        self.stem = UprightStem(own, config) if config.upright else Transition(own, widths[0])
        shaped = widths[1:_SHAPED_LEVELS] if config.upright else ()
        self.shapes = nn.ModuleList(Transition(descriptors.SHAPE_WIDTH, width) for width in shaped)
        steps = list(pairwise(widths))
        self.downs = nn.ModuleList(Pool(*step) for step in steps)
        self.shortcuts = nn.ModuleList(Transition(*step) for step in steps)
        self.stages = nn.ModuleList(
            nn.ModuleList(NextBlock(width, config) for _ in range(depth))
            for width, depth in zip(widths, config.depths, strict=True)
        )
        coarser = [*decoder[1:], widths[-1] + config.num_categories]
        self.merges = nn.ModuleList(Merge(*w) for w in zip(coarser, widths, decoder, strict=True))
        hidden = Transition(decoder[0], config.head_width)
        self.head = LeanHead(hidden, config.head_width, config.num_classes, config.dropout)

    def describe(self, inputs: Inputs) -> Tensor:
        config, xyz = self.config, inputs.pos.to(inputs.features.dtype)
        shares = [config.share**level for level in range(1, len(config.widths))]
        geometry = Geometry(inputs.pos, shares, inputs.lengths, start=inputs.start)
        category = inputs.category.expand(-1, xyz.shape[1], -1)
        x, skips = torch.cat([xyz, inputs.features, category], 2), []
        if not config.upright:
            x = self.stem(x, inputs.lengths)
        for level, blocks in enumerate(self.stages):
            neighbors, lengths = (
                geometry.neighbors(level, config.neighbors),
                geometry[level].lengths,
            )
            # Offsets are in units of the level's own spacing, whatever the size and density.
            pos = geometry[level].pos / (_spacing(neighbors) / config.offset_scale)
            if config.upright:
                if level == 0:
                    x = self.stem(x, inputs, pos, neighbors.index)
                elif level < _SHAPED_LEVELS:
                    shape = descriptors.local_shape(descriptors.offsets(pos, neighbors.index))
                    x = self.shapes[level - 1](shape.to(xyz.dtype), lengths, residual=x)
                pos = _stretched(pos, _VERTICAL_SCALE)
            for block in blocks.children():
                x = block(x, pos, neighbors.index, lengths)
            skips.append(x)
            if level < len(self.downs):
                rows, lengths = geometry.rows(level, level + 1), geometry[level + 1].lengths
                lists = rows.clamp(min=0)[..., None].expand(-1, -1, neighbors.index.shape[2])
                index = neighbors.index.gather(1, lists)  # take_along_dim fixes N in an export
                kept = self.shortcuts[level](take_rows(x, rows), lengths)
                x = self.downs[level](x, pos, index, lengths, kept, query=take_rows(pos, rows))
        x, link = torch.cat([max_over_points(x, lengths), inputs.category], 2), None
        for level in reversed(range(len(geometry))):
            x = self.merges[level](x, skips.pop(), geometry[level].lengths, link)
            link = geometry.link(level - 1, level) if level else None
        return x


@register_model
def lpn_next(**fields: Any) -> LpnNext:
    """Our own network; see `NextConfig`."""
    return LpnNext(configure(NextConfig, **fields))


@register_model
def lpn_next_small(**fields: Any) -> LpnNext:
    """`lpn_next` for short budgets."""
    size = {
        "widths": (32, 64, 96, 128),
        "depths": (1, 1, 2, 2),
        "decoder_widths": (48, 64, 96, 128),
    }
    return lpn_next(**{**size, **fields})


@register_model
def lpn_next_large(**fields: Any) -> LpnNext:
    """`lpn_next` for long budgets."""
    size = {
        "widths": (64, 128, 192, 320),
        "depths": (2, 2, 4, 2),
        "decoder_widths": (96, 128, 192, 256),
    }
    return lpn_next(**{**size, "head_width": 128, **fields})
