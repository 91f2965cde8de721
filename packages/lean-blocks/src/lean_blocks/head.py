"""From point features to logits or to the loss."""

from typing import Any

import torch
from torch import Tensor, nn

from pointops_core import checks, chunk_rows, compute_dtype, operators, valid_mask
from pointops_core.loss import check_smoothing, loss_and_error, smoothed_loss
from pointops_core.matmul import outer_sum, product_dtype, project

from .linear import Linear, linear
from .transition import Transition

_GRADIENT_SCALE = 256.0  # keeps the chunks' gradients inside float16's range


def _loss_shares(
    labels: Tensor, lengths: Tensor | None, weights: Tensor | None, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """Flat labels with none missing, and each point's share of the mean: 0 if it had no label."""
    labelled = (labels >= 0) & valid_mask(labels, lengths)
    shares = (labelled if weights is None else torch.where(labelled, weights, 0)).to(dtype)
    total = shares.sum()
    shares = shares / torch.where(total > 0, total, 1)
    return torch.where(labelled, labels, 0).long().flatten(), shares.flatten()


def cross_entropy(
    logits: Tensor,
    labels: Tensor,
    lengths: Tensor | None = None,
    weights: Tensor | None = None,
    smoothing: float = 0.0,
) -> Tensor:
    """The mean cross-entropy of `logits` (B, N, classes), weighted by `weights` (B, N).

    Padding and the label -1 are left out, and a batch with no labelled point gives 0.
    """
    check_smoothing(smoothing)
    dtype = compute_dtype(logits.dtype)
    log_probs = logits.flatten(0, 1).log_softmax(1, dtype=dtype)
    return smoothed_loss(log_probs, *_loss_shares(labels, lengths, weights, dtype), smoothing)


class _ChunkedLoss(torch.autograd.Function):
    """Hidden layer, dropout, output layer and loss, a chunk of points at a time. The gradients are
    taken while the chunk is at hand, so nothing of the hidden width is kept or computed twice."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        out_weight: Tensor,
        out_bias: Tensor,
        labels: Tensor,
        shares: Tensor,
        smoothing: float,
        rate: float,
        seed: Tensor,
    ) -> Tensor:
        points, width = x.flatten(0, 1), len(weight)
        for_points, loss = torch.empty_like(points), shares.new_zeros(())
        layers = weight, bias, out_weight, out_bias
        totals = [torch.zeros_like(tensor, dtype=shares.dtype) for tensor in layers]
        weight, out_weight = weight.to(x.dtype), out_weight.to(x.dtype)
        step = chunk_rows(width, x.device)
        whole = torch.compiler.is_compiling()  # a loop would fix the number of points
        for begin in [0] if whole else range(0, len(points), step):
            rows = slice(None) if whole else slice(begin, begin + step)
            hidden = project(points[rows], weight, bias)
            hidden = operators.relu_dropout(hidden, rate, seed, begin * width)
            targets = labels[rows], shares[rows], smoothing, _GRADIENT_SCALE
            part, error = loss_and_error(project(hidden, out_weight, out_bias), *targets)
            loss = loss + part
            for_hidden = operators.relu_backward(project(error, out_weight.T), hidden)
            for_points[rows] = project(for_hidden, weight.T)
            totals[0] += outer_sum(for_hidden, points[rows])
            totals[1] += for_hidden.sum(0)
            totals[2] += outer_sum(error, hidden)
            totals[3] += error.sum(0)
        ctx.save_for_backward(for_points.view_as(x), *totals)
        return loss

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        checks.first_order()
        scale = grad / _GRADIENT_SCALE
        return *[saved * scale for saved in ctx.saved_tensors], *[None] * 5


class Head(nn.Module):
    """A hidden `layer`, dropout and a linear layer to the classes, by plain autograd.

    Args:
        layer: Called as `layer(features, lengths)`; usually a `Transition`.
        width: The layer's output width.
        classes: Number of logits.
        dropout: Share of the hidden units dropped in training.
    """

    def __init__(self, layer: nn.Module, width: int, classes: int, dropout: float = 0.0) -> None:
        super().__init__()
        if not 0 <= dropout < 1:
            raise ValueError(f"dropout must be at least 0 and below 1, not {dropout}")
        self.layer, self.dropout, self.output = layer, dropout, Linear(width, classes)

    def forward(self, features: Tensor, lengths: Tensor | None = None) -> Tensor:
        """(B, N, C) to logits (B, N, classes)."""
        hidden = self.layer(features, lengths)
        return self.output(nn.functional.dropout(hidden, self.dropout, self.training))

    def loss(
        self,
        features: Tensor,
        labels: Tensor,
        lengths: Tensor | None = None,
        weights: Tensor | None = None,
        smoothing: float = 0.0,
    ) -> Tensor:
        """The `cross_entropy` of the logits."""
        return cross_entropy(self(features, lengths), labels, lengths, weights, smoothing)


class LeanHead(Head):
    """The function of `Head`, with the same weights, never holding the hidden layer whole.

    The norm folds into the layer before it, with batch statistics from the input's covariance.
    """

    layer: Transition

    def __init__(self, layer: Transition, width: int, classes: int, dropout: float = 0.0) -> None:
        super().__init__(layer, width, classes, dropout)

    def _fold(
        self, features: Tensor, lengths: Tensor | None
    ) -> tuple[tuple[Tensor, Tensor, Tensor, Tensor], float, Tensor]:
        """Both layers' weights and biases, the dropout rate and its seed."""
        hidden, rate = self.layer.linear, self.dropout if self.training else 0.0
        weight, bias = self.layer.norm.fold_linear(features, hidden.weight, hidden.bias, lengths)
        seed = features.new_zeros((), dtype=torch.int64)
        if rate:
            seed = torch.randint_like(seed, 2**32)
        return (weight, bias, self.output.weight / (1 - rate), self.output.bias), rate, seed

    def forward(self, features: Tensor, lengths: Tensor | None = None) -> Tensor:
        (weight, bias, *output), rate, seed = self._fold(features, lengths)
        points, logits = features.flatten(0, 1), []
        step = chunk_rows(len(weight), features.device)
        # A compiler plans memory itself, and a loop would fix the number of points.
        chunks = [points] if torch.compiler.is_compiling() else points.split(step)
        for number, chunk in enumerate(chunks):
            offset = number * step * len(weight)
            hidden = operators.relu_dropout(linear(chunk, weight, bias), rate, seed, offset)
            logits.append(linear(hidden, *output))
        return torch.cat(logits).view(*features.shape[:2], self.output.out_features)

    def loss(
        self,
        features: Tensor,
        labels: Tensor,
        lengths: Tensor | None = None,
        weights: Tensor | None = None,
        smoothing: float = 0.0,
    ) -> Tensor:
        # The chunked loss has no gradient for the weights of the points.
        if not torch.is_grad_enabled() or (weights is not None and weights.requires_grad):
            return super().loss(features, labels, lengths, weights, smoothing)
        check_smoothing(smoothing)
        layers, rate, seed = self._fold(features, lengths)
        targets = _loss_shares(labels, lengths, weights, compute_dtype(features.dtype))
        features = features.to(product_dtype(features))
        return _ChunkedLoss.apply(features, *layers, *targets, smoothing, rate, seed)
