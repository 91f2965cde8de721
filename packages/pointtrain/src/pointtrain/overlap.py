"""A loss on each shape's IoU, by the Lovász extension (Berman, Triki and Blaschko, 2018).

Cross-entropy counts points, so it cares little for a small part, or for a few points given to a
part that the shape lacks. Either costs a shape's mIoU as much as its largest part does.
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


def overlap_loss(logits: Tensor, labels: Tensor, parts: Tensor) -> Tensor:
    """The mean over clouds of 1 - mIoU, extended from labels to probabilities.

    Args:
        logits: (B, N, classes), of which only a cloud's own parts compete.
        labels: (B, N); a point whose label is not among its cloud's parts is left out.
        parts: (B, P) rows of `parts_table`.
    """
    exists, truth = parts >= 0, labels[:, None] == parts[..., None]
    columns = parts.clamp(min=0)[..., None].expand_as(truth)
    own = logits.mT.gather(1, columns).float().masked_fill(~exists[..., None], -torch.inf)
    chance = own.softmax(1)
    errors = torch.where(truth, 1 - chance, chance).where(truth.any(1, keepdim=True), 0)
    costs = (errors * _marginal_costs(errors.detach(), truth)).sum((1, 2))
    return (costs / exists.sum(1)).mean()


def _marginal_costs(errors: Tensor, truth: Tensor) -> Tensor:
    """(B, P, N): the IoU that each point's error loses, once all larger errors have been made."""
    order = errors.argsort(dim=2, descending=True, stable=True)
    missed = truth.gather(2, order).cumsum(2, dtype=torch.int32)
    made = torch.arange(1, truth.shape[2] + 1, device=truth.device)
    size = missed[..., -1:]
    iou = (size - missed) / (size + made - missed)
    before = torch.nn.functional.pad(iou[..., :-1], (1, 0), value=1)
    return torch.empty_like(iou).scatter_(2, order, before - iou)
