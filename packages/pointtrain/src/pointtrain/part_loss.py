"""A loss that judges a shape as its score does: among its category's parts, and by their IoU.

Cross-entropy counts points, so it cares little for a small part, or for a few points given to a
part that the shape lacks. Either costs a shape's mIoU as much as its largest part does. The Lovász
extension (Berman, Triki and Blaschko, 2018) carries IoU from labels over to probabilities.
"""

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from pointdata.datasets import Schema

_NO_PART = -2  # no label has this value


def parts_table(schema: Schema) -> Tensor:
    """(categories, P): each category's scored classes, padded."""
    parts = [[c for c in own if c not in schema.unscored] for own in schema.categories.values()]
    return pad_sequence([torch.tensor(own) for own in parts], True, _NO_PART)


def part_losses(
    logits: Tensor, labels: Tensor, parts: Tensor, weights: Tensor | None, smoothing: float
) -> tuple[Tensor, Tensor]:
    """The mean cross-entropy of the points, and the mean of 1 - mIoU of the clouds.

    Args:
        logits: (B, N, classes), of which only a cloud's own parts compete.
        labels: (B, N); a point whose label is not among its cloud's parts is left out.
        parts: (B, P) rows of `parts_table`.
        weights: (B, N) weight of each point in the cross-entropy.
        smoothing: Label smoothing over a cloud's parts.
    """
    exists, truth = parts[..., None] >= 0, labels[:, None] == parts[..., None]
    labelled, counts = truth.any(1, keepdim=True), exists.sum(1, keepdim=True)
    own = logits.mT.gather(1, parts.clamp(min=0)[..., None].expand_as(truth)).float()
    log_probs = own.where(exists, -torch.inf).log_softmax(1)

    shares = (labelled if weights is None else weights[:, None].where(labelled, 0)).float()
    total = shares.sum()
    target = (truth * (1 - smoothing) + smoothing / counts) * shares
    entropy = -(target * log_probs.where(exists, 0)).sum() / total.where(total > 0, 1)

    errors = (log_probs.exp() - truth.float()).abs().where(labelled, 0)
    costs = _marginal_costs(errors.detach(), truth) / counts
    return entropy, (errors * costs).sum() / len(logits)


def _marginal_costs(errors: Tensor, truth: Tensor) -> Tensor:
    """(B, P, N): the IoU that each point's error loses, once all larger errors have been made."""
    order = errors.argsort(dim=2, descending=True, stable=True)
    missed = truth.gather(2, order).cumsum(2, dtype=torch.int32)
    made = torch.arange(1, truth.shape[2] + 1, device=truth.device)
    size = missed[..., -1:]
    iou = (size - missed) / (size + made - missed)
    before = torch.nn.functional.pad(iou[..., :-1], (1, 0), value=1)
    return torch.empty_like(iou).scatter_(2, order, before - iou)
