"""Samples stacked into the padded tensors that networks take."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray
from torch import Tensor

from pointdata.datasets.base import Sample
from pointdata.errors import DataError


@dataclass(frozen=True)
class Batch:
    """Clouds padded to one size. Padding has label -1, and 0 everywhere else."""

    pos: Tensor  # (B, N, 3)
    features: Tensor | None  # (B, N, C); None when there are none
    labels: Tensor  # (B, N)
    category: Tensor | None = None  # (B,)
    weights: Tensor | None = None  # (B, N)
    lengths: Tensor | None = None  # (B,); None when nothing is padded

    def __len__(self) -> int:
        return len(self.pos)

    def to(self, device: torch.device | str, non_blocking: bool = False) -> "Batch":
        return self.map(lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> "Batch":
        """Called by a DataLoader with `pin_memory=True`."""
        return self.map(Tensor.pin_memory)

    def map(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        """The batch with `change` applied to each of its tensors."""
        changed: dict[str, Any] = {k: change(v) for k, v in vars(self).items() if v is not None}
        return Batch(**{**vars(self), **changed})


def collate(samples: Sequence[Sample], size: int = 0, *, labels: bool = True) -> Batch:
    """Stacks framed samples, padding them to the longest, or to `size` if that is more.

    Without `labels`, as for inference, the batch's are (B, 0).
    """
    if not samples:
        raise DataError("A batch needs at least one sample.")
    if len({(s.features.shape[1], s.category is None) for s in samples}) > 1:
        raise DataError(
            "A batch's samples must have the same features, and all or none a category."
        )
    lengths = [len(sample.pos) for sample in samples]
    size = max(size, *lengths)

    def padded(arrays: list[NDArray[Any]], dtype: DTypeLike, fill: int = 0) -> Tensor:
        stacked = np.empty((len(arrays), size, *arrays[0].shape[1:]), dtype)
        for row, array, length in zip(stacked, arrays, lengths, strict=True):
            row[:length], row[length:] = array, fill
        return torch.from_numpy(stacked)

    first = samples[0]
    weights, no_labels = None, torch.empty((len(samples), 0), dtype=torch.int64)
    if any(sample.weights is not None for sample in samples):
        given = [np.ones(len(s.pos)) if s.weights is None else s.weights for s in samples]
        weights = padded(given, np.float32)
    return Batch(
        padded([s.pos for s in samples], np.float32),
        padded([s.features for s in samples], np.float32) if first.features.shape[1] else None,
        padded([s.labels for s in samples], np.int64, fill=-1) if labels else no_labels,
        None if first.category is None else torch.tensor([s.category for s in samples]),
        weights,
        torch.tensor(lengths) if min(lengths) < size else None,
    )
