"""The call that every network takes."""

from contextlib import nullcontext
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lean_blocks import Head, rebuild_activations
from pointops_core import checks, compute_dtype, zero_padding
from pointops_core.casts import casting_together

from .registry import ModelConfig


class Inputs(NamedTuple):
    """A checked batch, in the network's type, with its padding set to 0."""

    pos: Tensor  # (B, N, 3), at least float32
    features: Tensor  # (B, N, in_channels), which may be 0 wide
    category: Tensor  # (B, 1, num_categories) one-hot, which may be 0 wide
    lengths: Tensor | None  # (B,)
    start: Tensor | int  # where sampling starts


class Segmenter(nn.Module):
    """Base class of the networks. A subclass sets `head` and implements `describe`."""

    head: Head
    lean = False  # whether norm outputs are rebuilt in the backward pass instead of kept

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config

    def describe(self, inputs: Inputs) -> Tensor:
        """(B, N, C) features for the head."""
        raise NotImplementedError

    def forward(
        self,
        pos: Tensor,
        features: Tensor | None = None,
        category: Tensor | None = None,
        *,
        lengths: Tensor | None = None,
        start: Tensor | int | None = None,
        labels: Tensor | None = None,
        weights: Tensor | None = None,
        smoothing: float = 0.0,
    ) -> Tensor:
        """Logits (B, N, classes) or, with `labels`, the mean cross-entropy by the leanest path.

        Shapes are checked, but not values, which would sync a GPU.

        Args:
            pos: (B, N, 3) positions near the origin.
            features: (B, N, in_channels); None if there are none.
            category: (B,) integers, if the network has categories.
            lengths: (B,) valid points in each cloud.
            start: Where sampling starts, one for all clouds or (B,), modulo the cloud's length. By
                default it is random in training and 0 in evaluation.
            labels: (B, N) classes; -1 is ignored, and no labelled point gives a loss of 0.
            weights: (B, N) weight of each point in the mean.
            smoothing: Label smoothing.
        """
        inputs = self._prepare(pos, features, category, lengths, start)
        lean = rebuild_activations() if self.lean else nullcontext()
        with lean, casting_together(self, self.head.output.weight):
            described = self.describe(inputs)
            if labels is None:
                return self.head(described, inputs.lengths)
            checks.tensor("labels", labels, tuple(pos.shape[:2]), pos, integer=True)
            if weights is not None:
                checks.tensor("weights", weights, tuple(pos.shape[:2]), pos)
            return self.head.loss(described, labels, inputs.lengths, weights, smoothing)

    def _prepare(
        self,
        pos: Tensor,
        features: Tensor | None,
        category: Tensor | None,
        lengths: Tensor | None,
        start: Tensor | int | None,
    ) -> Inputs:
        config, parameter = self.config, self.head.output.weight
        checks.tensor("pos", pos, ("B", "N", 3), parameter)
        batch, points, _ = pos.shape
        checks.at_least("the number of points", points, 1)
        lengths = checks.lengths("lengths", lengths, pos, check=False)
        if features is None:
            if config.in_channels:
                raise ValueError(f"this network needs features of {config.in_channels} channels")
            features = pos[..., :0]
        checks.tensor("features", features, (batch, points, config.in_channels), pos)
        one_hot = parameter.new_zeros(batch, 1, config.num_categories)
        if config.num_categories:
            if category is None:
                raise ValueError("this network needs each cloud's category")
            checks.tensor("category", category, (batch,), pos, integer=True)
            one_hot = one_hot.scatter(2, category.long().view(batch, 1, 1), 1)
        if start is None:
            start = torch.randint(2**31, (batch,), device=pos.device) if self.training else 0
        pos = zero_padding(pos.to(compute_dtype(parameter.dtype)), lengths)
        features = zero_padding(features.to(parameter.dtype), lengths)
        return Inputs(pos, features, one_hot, lengths, start)
