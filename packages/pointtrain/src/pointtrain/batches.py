"""The inputs of each training step, as a pure function of the seed and the step's number.

Nothing here has a state to save, so a resumed run sees exactly what an unbroken one would, and a
step's samples do not depend on how many processes or workers share it.
"""

import multiprocessing
import signal
from collections.abc import Iterator
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils import data

from pointdata.batch import Batch, collate
from pointdata.datasets.base import Dataset
from pointdata.resident import ResidentShapes
from pointinfer.options import BATCH_POINTS
from pointtrain.mixing import Mix


class Stream(IntEnum):
    """The independent uses of a run's seed."""

    WEIGHTS = 0
    ORDER = 1
    DRAW = 2
    AUGMENTATION = 3
    NETWORK = 4


def derive_seed(seed: int, stream: Stream, *position: int) -> int:
    """A 64-bit seed for one use at one position in the run."""
    sequence = np.random.SeedSequence(seed, spawn_key=(int(stream), *position))
    return int(sequence.generate_state(1, np.uint64)[0])


class Piece(NamedTuple):
    """The part of a step's batch that one process runs in one forward pass."""

    batch: Batch
    start: torch.Tensor  # (B,) where each cloud's sampling starts
    first_slot: int  # position of its first cloud in the whole batch


class StepBatches(data.Dataset[list[Piece]]):
    """Maps a step to this process's pieces. An epoch's last batch is filled from its first."""

    def __init__(
        self,
        dataset: Dataset,
        names: list[str],
        *,
        seed: int,
        batch_size: int,
        accumulate: int = 1,
        rank: int = 0,
        processes: int = 1,
    ) -> None:
        self.dataset = dataset
        self.names = dataset.epoch(names)
        self.seed = seed
        self.mix: Mix | None = None  # set before streaming
        self.batch_size = batch_size
        self.steps_per_epoch = -(-len(self.names) // batch_size)
        shares = np.array_split(np.arange(batch_size), processes * accumulate)
        self._slots = [share.tolist() for share in shares[rank::processes]]
        self._shuffled: tuple[int, NDArray[np.int64]] | None = None

    def __getitem__(self, step: int) -> list[Piece]:
        return [self._piece(step, slots) for slots in self._slots]

    @cached_property
    def scoring_points(self) -> int:
        """Points in a batch for validation: no more than in a training pass, which fits."""
        return min(BATCH_POINTS, self._piece(0, self._slots[0]).batch.labels.numel())

    def stream(self, steps: range, *, workers: int, pinned: bool) -> Iterator[list[Piece]]:
        """The pieces of each of `steps`, prepared ahead by `workers` processes."""
        # A fork server, Linux's default, would import torch and run the user's script again.
        forks = workers and multiprocessing.get_start_method() == "forkserver"
        loader = data.DataLoader(
            self,
            batch_size=None,
            sampler=steps,
            num_workers=workers,
            pin_memory=pinned,
            multiprocessing_context="fork" if forks else None,
            worker_init_fn=_leave_interrupts_to_the_trainer,
        )
        return iter(loader)

    def stream_resident(self, steps: range, shapes: ResidentShapes) -> Iterator[list[Piece]]:
        """The pieces of each of `steps`, drawn on the device that holds all of `self.names`."""
        device = shapes.shapes.pos.device
        generator = torch.Generator(device)
        for step in steps:
            generator.manual_seed(derive_seed(self.seed, Stream.DRAW, step))
            size = self.batch_size, shapes.width + 1
            noise = torch.rand(size, generator=generator, device=device)
            numbers = torch.from_numpy(self._numbers(step)).to(device, non_blocking=True)
            starts = (noise[:, 0] * shapes.framing.points).long()
            parts = [slice(slots[0], slots[-1] + 1) for slots in self._slots]
            yield [
                Piece(shapes.draw(numbers[part], noise[part, 1:]), starts[part], part.start)
                for part in parts
            ]

    def _numbers(self, step: int) -> NDArray[np.int64]:
        """Which of `self.names` fills each slot of the step's batch."""
        epoch, index = divmod(step, self.steps_per_epoch)
        slots = index * self.batch_size + np.arange(self.batch_size)
        return self._order(epoch)[slots % len(self.names)]

    def _piece(self, step: int, slots: list[int]) -> Piece:
        numbers, samples, starts = self._numbers(step), [], []
        for slot in slots:
            name = self.names[numbers[slot]]
            rng = np.random.default_rng(derive_seed(self.seed, Stream.DRAW, step, slot))
            if self.mix is not None and self.mix.simulates(step, slot):
                samples.append(self.mix.simulation.draw(rng))
            else:
                samples.append(self.dataset.draw(name, rng))
            starts.append(int(rng.integers(len(samples[-1].pos))))
        return Piece(collate(samples), torch.tensor(starts), slots[0])

    def _order(self, epoch: int) -> NDArray[np.int64]:
        if self._shuffled is None or self._shuffled[0] != epoch:
            rng = np.random.default_rng(derive_seed(self.seed, Stream.ORDER, epoch))
            self._shuffled = epoch, rng.permutation(len(self.names))
        return self._shuffled[1]


def _leave_interrupts_to_the_trainer(worker: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
