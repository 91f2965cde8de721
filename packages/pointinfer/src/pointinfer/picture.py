"""A picture of predictions beside the truth."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pointdata.datasets.base import Dataset, Sample, Schema
from pointdata.extras import needs_extra
from pointdata.files import atomic_write
from pointinfer.options import BATCH_POINTS
from pointinfer.run import Run
from pointinfer.voting import choose_classes, vote

SHOWN_SHAPES = 6
SEARCHED_SHAPES = 40  # for shapes of different categories
SHOWN_SCENES = 2
SHOWN_POINTS = 40_000
LEGEND_CLASSES = 24
UNLABELLED_COLOUR = (0.88, 0.88, 0.88)


class _Pair(NamedTuple):
    name: str
    sample: Sample
    predicted: NDArray[np.int64]


def draw_predictions(
    run: Run, dataset: Dataset, names: Sequence[str], path: Path, batch_points: int = BATCH_POINTS
) -> None:
    """Write a PNG of a few samples among `names`, each labelled by `run` in one pass."""
    with needs_extra("pointinfer", "plots"):
        from matplotlib.figure import Figure
        from matplotlib.patches import Patch

    schema = run.spec.schema
    pairs = _predict(run, dataset, sorted(names), batch_points)
    per_row = 2 if schema.categories and len(pairs) > 1 else 1
    rows = -(-len(pairs) // per_row)
    figure = Figure(figsize=(12, 0.9 + rows * 5.4 / per_row), layout="constrained")
    panels = figure.subplots(rows, 2 * per_row, squeeze=False).ravel()
    for panel in panels:
        panel.set_axis_off()
    for pair, truth_panel, predicted_panel in zip(pairs, panels[::2], panels[1::2], strict=False):
        _draw_pair(pair, schema, truth_panel, predicted_panel)
    data = "synthetic shapes" if schema.synthetic else run.spec.data.kind
    figure.suptitle(f"{run.spec.model.name} on held-out {data}", parse_math=False)
    if not schema.categories and len(schema.class_names) <= LEGEND_CLASSES:
        colours = _palette(schema, None)
        keys = [Patch(color=colours[i], label=name) for i, name in enumerate(schema.class_names)]
        legend = figure.legend(handles=keys, loc="outside lower center", ncols=7, frameon=False)
        for text in legend.get_texts():
            text.set_parse_math(False)
    with atomic_write(path) as temporary:
        figure.savefig(temporary, dpi=100)


def _predict(run: Run, dataset: Dataset, names: list[str], batch_points: int) -> list[_Pair]:
    schema = run.spec.schema
    if schema.categories:
        kinds = {dataset.load(name).category: name for name in _spread(names, SEARCHED_SHAPES)}
        shown = _spread(list(kinds.values()) if len(kinds) > 1 else names, SHOWN_SHAPES)
    else:
        shown = _spread(names, SHOWN_SCENES)
    samples = map(dataset.load, shown)
    voted = vote(run.inference, run.spec.framing, samples, batch_points=batch_points)
    return [
        _Pair(name, sample, choose_classes(logits, schema, sample.category))
        for name, (sample, logits, _) in zip(shown, voted, strict=True)
    ]


def _spread(names: list[str], most: int) -> list[str]:
    count = min(len(names), most)
    return [names[index * len(names) // count] for index in range(count)]


def _draw_pair(pair: _Pair, schema: Schema, truth_panel: Any, predicted_panel: Any) -> None:
    sample = pair.sample
    scored = (sample.labels >= 0) & ~np.isin(sample.labels, schema.unscored)
    right = np.mean(pair.predicted[scored] == sample.labels[scored]) if scored.any() else None
    rows = np.random.default_rng(0).permutation(len(sample.pos))[:SHOWN_POINTS]
    screen = _project(sample.pos[rows], is_shape=bool(schema.categories))
    far_first = np.argsort(screen[:, 2])
    rows, screen = rows[far_first], screen[far_first]
    colours = _palette(schema, sample.category)
    name = pair.name if sample.category is None else list(schema.categories)[sample.category]
    verdict = "prediction" if right is None else f"prediction: {right:.1%} of points right"
    for panel, labels, title in (
        (truth_panel, sample.labels, f"{name[-40:]}: truth"),
        (predicted_panel, pair.predicted, verdict),
    ):
        size = 5 if len(rows) < 10_000 else 2.5
        panel.scatter(screen[:, 0], screen[:, 1], c=colours[labels[rows]], s=size, linewidths=0)
        panel.set_aspect("equal", adjustable="datalim")
        panel.set_title(title, fontsize=10, parse_math=False)


def _project(pos: NDArray[np.floating], *, is_shape: bool) -> NDArray[np.floating]:
    """(N, 3) right, up and nearness, seen from above at an angle. Shapes have y up, scenes z."""
    x, y, z = (pos - pos.mean(0)).T
    east, north, up = (x, -z, y) if is_shape else (x, y, z)
    turn, tilt = np.radians((35, 25) if is_shape else (20, 60))
    right = east * np.cos(turn) - north * np.sin(turn)
    away = east * np.sin(turn) + north * np.cos(turn)
    cos, sin = np.cos(tilt), np.sin(tilt)
    return np.stack([right, up * cos + away * sin, up * sin - away * cos], axis=1)


def _palette(schema: Schema, category: int | None) -> NDArray[np.float64]:
    """(classes + 1, 3) colours, the last for label -1. Each category starts from the first."""
    from matplotlib import colormaps

    paired = colormaps["tab20"](np.arange(20))[:, :3]
    distinct = np.concatenate(
        [paired[::2], paired[1::2], colormaps["tab20b"](np.arange(20))[:, :3]]
    )
    classes = range(len(schema.class_names))
    own = classes if category is None else list(schema.categories.values())[category]
    shown = [index for index in own if index not in schema.unscored]
    colours = np.tile(UNLABELLED_COLOUR, (len(classes) + 1, 1))
    colours[shown] = distinct[np.arange(len(shown)) % len(distinct)]
    return colours
