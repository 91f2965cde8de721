"""Scoring a network on named samples, in one process or shared among several."""

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from tqdm import tqdm

import segmetrics
from pointdata.datasets import Dataset, Framing, Sample, Schema
from pointinfer.errors import RunError
from pointinfer.preview import Shown, Watcher
from pointinfer.scores import Scores
from pointinfer.spec import RunSpec
from pointinfer.voting import Framed, choose_classes, vote


def score_samples(
    model: nn.Module,
    spec: RunSpec,
    dataset: Dataset,
    names: Sequence[str],
    *,
    votes: int = 1,
    protocol: str = "every-point",
    batch_points: int | None = None,
    shared: bool = False,
    watch: Watcher | None = None,
) -> Scores:
    """Score `model`, which is in eval mode. With `shared`, every process of torch's default group
    makes this call, takes its own part of `names`, and gets the scores of them all."""
    rank, size = (
        (torch.distributed.get_rank(), torch.distributed.get_world_size()) if shared else (0, 1)
    )
    own = tqdm(names[rank::size], "Scoring", leave=False, unit="sample", disable=bool(rank) or None)
    samples = map(dataset.load, own)
    tally = Tally(dataset.schema, dataset.voxel_size, dataset.absent_parts)
    if protocol == "sampled":
        tiles = _tiles(spec.framing, samples)
        for tile, logits, _ in vote(model, Framed(), tiles, votes=votes, batch_points=batch_points):
            core = np.flatnonzero(tile.weights) if tile.weights is not None else slice(None)
            # The paper's argmax runs over every output, so predicting "unannotated" is a miss.
            tally.add(logits.numpy()[core].argmax(1), tile.labels[core], tile.pos[core], None)
    else:
        voted = vote(model, spec.framing, samples, votes=votes, batch_points=batch_points)
        trained = set(spec.data.trained())
        for name, (sample, logits, _) in zip(names[rank::size], voted, strict=True):
            predicted = choose_classes(logits, spec.schema, sample.category)
            tally.add(predicted, sample.labels, sample.pos, sample.category)
            if watch is not None:
                seen = np.full(len(predicted), name in trained)
                watch(name, Shown(sample.pos, predicted, sample.labels, seen))
    if shared:
        tallies: list[Any] = [None] * size
        torch.distributed.all_gather_object(tallies, tally)
        tally = functools.reduce(Tally.merge, tallies)
    return tally.scores()


def _tiles(framing: Framing, samples: Iterable[Sample]) -> Iterator[Sample]:
    """The sampled protocol's tiles, with a weight above 0 on the points to score."""
    for sample in samples:
        for view in framing.sampled(sample):
            yield replace(view.sample, weights=view.blend)


class Tally:
    """The metrics that apply to a data set."""

    def __init__(
        self,
        schema: Schema,
        voxel_size: float | None = None,
        absent: Literal["one", "skip"] = "one",
    ) -> None:
        classes, ignore = len(schema.class_names), (-1, *schema.unscored)
        self.schema = schema
        self.points = segmetrics.PartIoU(classes, ignore)
        self.shapes = (
            segmetrics.ShapeIoU(schema.categories, ignore, absent) if schema.categories else None
        )
        self.voxels = segmetrics.VoxelAccuracy(classes, ignore, voxel_size) if voxel_size else None

    def add(
        self,
        predicted: NDArray[np.integer],
        truth: NDArray[np.integer],
        pos: NDArray[np.floating],
        category: int | None,
    ) -> None:
        self.points.update(predicted, truth)
        if self.shapes is not None and category is not None:
            self.shapes.update(predicted, truth, list(self.schema.categories)[category])
        if self.voxels is not None:
            self.voxels.update(predicted, truth, pos)

    def merge(self, other: "Tally") -> "Tally":
        for name in ("points", "shapes", "voxels"):
            if (metric := getattr(self, name)) is not None:
                metric.merge(getattr(other, name))
        return self

    def scores(self) -> Scores:
        points = self.points.compute()
        if not points.confusion.any():
            raise RunError("there is nothing to score: no point of these samples is labelled")
        scores = Scores(
            piou=points.mean,
            accuracy=points.accuracy,
            per_class={
                name: _known(points.per_class[index])
                for index, name in enumerate(self.schema.class_names)
                if index not in self.schema.unscored
            },
            confusion=points.confusion.tolist(),
            voxel_accuracy=None if self.voxels is None else _known(self.voxels.compute().mean),
        )
        if self.shapes is None:
            return scores
        shapes = self.shapes.compute()
        per_category = {
            name: {
                "shapes": shapes.shapes[name],
                "miou": shapes.per_category[name],
                "piou": float(np.nanmean(points.per_class[list(parts)])),
            }
            for name, parts in self.schema.categories.items()
            if shapes.shapes[name]
        }
        return replace(
            scores, miou=shapes.mean, class_miou=shapes.class_mean, per_category=per_category
        )


def _known(value: float) -> float | None:
    return None if math.isnan(value) else float(value)
