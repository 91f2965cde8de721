"""Smoothed cross-entropy of R rows, with no label missing. `shares` (R,) weigh the rows."""

from torch import Tensor

from .backends import fusible


def check_smoothing(smoothing: float) -> None:
    if not 0 <= smoothing <= 1:
        raise ValueError(f"smoothing must be from 0 to 1, not {smoothing}")


def smoothed_loss(log_probs: Tensor, labels: Tensor, shares: Tensor, smoothing: float) -> Tensor:
    hit = log_probs.gather(1, labels[:, None])[:, 0]
    if smoothing:
        hit = (1 - smoothing) * hit + smoothing * log_probs.mean(1)
    return -(hit * shares).sum()


@fusible
def loss_and_error(
    logits: Tensor, labels: Tensor, shares: Tensor, smoothing: float, scale: float
) -> tuple[Tensor, Tensor]:
    """The loss of `logits` (R, classes), and `scale` times its gradient, in their own type."""
    log_probs = logits.log_softmax(1, dtype=shares.dtype)
    loss = smoothed_loss(log_probs, labels, shares, smoothing)
    error = log_probs.exp_().sub_(smoothing / logits.shape[1])
    error.scatter_add_(1, labels[:, None], error.new_full((len(error), 1), smoothing - 1))
    return loss, error.mul_(shares[:, None] * scale).to(logits.dtype)
