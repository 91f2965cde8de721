"""Logits for whole samples: the blended sum over a framing's views and over votes."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from pointdata.batch import Batch, collate
from pointdata.datasets.base import Framing, Sample, Schema, View
from pointinfer.execution import batch_limit

# Views are sorted by size within a window of this many batches, which keeps padding small.
WINDOW_BATCHES = 16
WINDOW_POINTS = 2**21  # the most in a window of several batches
EXACT_POINTS, EXACT_COUNT = 1024, 16  # batches up to this width and height are not rounded up
# A prime, so that votes start their sampling from different points in clouds of any usual size.
START_STRIDE = 1_000_003


class Voted(NamedTuple):
    """A sample and its summed logits."""

    sample: Sample
    logits: torch.Tensor  # (N, classes), float32, on the CPU
    weight: torch.Tensor  # (N,) summed blend weights; logits / weight is a mean


class Framed(Framing):
    """For samples that are network inputs already."""

    kind: ClassVar[str] = "framed"

    def draw(self, sample: Sample, rng: np.random.Generator) -> Sample:
        return sample

    def cover(self, sample: Sample, vote: int = 0) -> Iterator[View]:
        yield View(sample, np.arange(len(sample.pos)), np.ones(len(sample.pos), np.float32))


class _Pass(NamedTuple):
    sample: Sample
    vote: int


class _Group(NamedTuple):
    passes: dict[int, _Pass]  # by their place in the stream
    shape: tuple[int, int]  # of their batch: clouds, and points in each


def vote(
    model: nn.Module,
    framing: Framing,
    samples: Iterable[Sample],
    *,
    votes: int = 1,
    batch_points: int | None = None,
) -> Iterator[Voted]:
    """Run `model`, which is in eval mode, over every point of each sample. Yields in order.

    Small samples share batches and large ones span many, so memory holds two windows of views and
    the logits of the samples they touch. A batch has at most `batch_points` points, padding
    included, unless a single view is larger. The default suits the model's device.
    """
    sent: deque[tuple[View, Voted]] = deque()
    waiting: deque[Voted] = deque()

    def passes() -> Iterator[_Pass]:
        for sample in samples:
            # The logits take their width from the first batch.
            voted = Voted(sample, torch.zeros(len(sample.pos), 0), torch.zeros(len(sample.pos)))
            waiting.append(voted)
            for index in range(votes):
                for view in framing.cover(sample, index):
                    sent.append((view, voted))
                    yield _Pass(view.sample, index)

    for logits in _run(model, passes(), batch_points):
        view, into = sent.popleft()
        while waiting[0] is not into:
            yield waiting.popleft()
        rows, blend = torch.tensor(view.rows), torch.tensor(view.blend)
        if not into.logits.shape[1]:
            into.logits.resize_(len(into.weight), logits.shape[1]).zero_()
        into.logits.index_add_(0, rows, torch.from_numpy(logits) * blend[:, None])
        into.weight.index_add_(0, rows, blend)
    yield from waiting


def forward(
    model: nn.Module, samples: Iterable[Sample], batch_points: int | None = None
) -> Iterator[np.ndarray]:
    """The (n, classes) logits of each network input, in order, batched as by `vote`."""
    return _run(model, (_Pass(sample, 0) for sample in samples), batch_points)


def choose_classes(
    logits: torch.Tensor, schema: Schema, category: int | None = None
) -> NDArray[np.int64]:
    """(N,) argmax of (N, classes) logits among the scored classes of the category, if any."""
    allowed = allowed_classes(schema, category)
    return allowed[logits.numpy()[:, allowed].argmax(1)]


def allowed_classes(schema: Schema, category: int | None = None) -> NDArray[np.int64]:
    """The classes that may be predicted: those that are scored, and of the category if any."""
    classes = range(len(schema.class_names))
    own = classes if category is None else list(schema.categories.values())[category]
    return np.array([index for index in own if index not in schema.unscored])


def _run(
    model: nn.Module, passes: Iterable[_Pass], batch_points: int | None
) -> Iterator[np.ndarray]:
    """Each pass's logits, in order. A batch's are fetched only when the next batch is ready, and
    handed on once that has started, so an asynchronous device works while the host does."""
    device = next(model.parameters()).device
    done: dict[int, np.ndarray] = {}
    running: tuple[dict[int, int], torch.Tensor] | None = None
    following = 0

    def fetch() -> None:
        if running is not None:
            lengths, output = running
            for (number, length), logits in zip(
                lengths.items(), output.cpu().numpy(), strict=False
            ):
                done[number] = logits[:length]

    for chosen, (count, size) in _batches(passes, batch_limit(batch_points, model)):
        filled = list(itertools.islice(itertools.cycle(chosen.values()), count))
        batch = collate([item.sample for item in filled], size, labels=False)
        start = torch.tensor([item.vote * START_STRIDE for item in filled])
        fetch()
        lengths = {number: len(item.sample.pos) for number, item in chosen.items()}
        running = lengths, _start(model, batch.to(device), start.to(device))
        while following in done:
            yield done.pop(following)
            following += 1
    fetch()
    yield from (done[number] for number in sorted(done))


@torch.no_grad()
def _start(model: nn.Module, batch: Batch, start: torch.Tensor) -> torch.Tensor:
    output = model(
        batch.pos, batch.features, category=batch.category, lengths=batch.lengths, start=start
    )
    return output.float()


def _batches(passes: Iterable[_Pass], limit: int) -> Iterator[_Group]:
    window: list[tuple[int, _Pass]] = []
    points, enough = 0, max(limit, min(WINDOW_BATCHES * limit, WINDOW_POINTS))
    for number, item in enumerate(passes):
        window.append((number, item))
        points += len(item.sample.pos)
        if points >= enough:
            # Rather than leave the last batch part empty, as many of the newest passes wait.
            *full, last = _grouped(window, limit)
            ready = len(window) - (len(last.passes) if full else 0)
            yield from _grouped(window[:ready], limit)
            window = window[ready:]
            points = sum(len(item.sample.pos) for _, item in window)
    yield from _grouped(window, limit)


def _grouped(window: list[tuple[int, _Pass]], limit: int) -> Iterator[_Group]:
    """Passes of like size together, in few shapes: matrix libraries plan for every shape that they
    meet and keep the plans, which for tiles of all sizes takes gigabytes."""
    window, first = sorted(window, key=lambda item: -len(item[1].sample.pos)), 0
    while first < len(window):
        points = max(1, len(window[first][1].sample.pos))
        size = _rounded(points, EXACT_POINTS, 8)
        size = min(size, limit) if points <= limit else size
        most = max(1, limit // size)
        chosen = dict(window[first : (first := first + most)])
        yield _Group(chosen, (min(_rounded(len(chosen), EXACT_COUNT, 2), most), size))


def _rounded(value: int, exact: int, steps: int) -> int:
    """Above `exact`, the next of `steps` values in each doubling."""
    step = (1 << value.bit_length() - 1) // steps if value > exact else 1
    return -(-value // step) * step
