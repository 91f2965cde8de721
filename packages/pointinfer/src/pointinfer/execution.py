"""How the commands run a network: in which precision and batches, and whether as CUDA graphs."""

import torch
from torch import Tensor, nn

from pointinfer.options import BATCH_POINTS
from pointnets.lpn_next import LpnNext
from pointops_core import Graphed
from pointops_core.matmul import has_bfloat16

_BUILT_IN = ("torch", "lean_blocks", "pointnets")
_MOST_BATCH_POINTS = 1 << 20
_BYTES_PER_POINT = 1 << 14  # several times what lpn_next takes, since a GPU may be shared
_MOST_GRAPHED_POINTS = 1 << 18  # a larger batch hides its launches by itself


def autocast(device: torch.device, precision: str) -> torch.autocast:
    """The context for a run's `precision`: "float32", "bfloat16", or "auto" for a GPU's best."""
    half = has_bfloat16(device) if precision == "auto" else precision == "bfloat16"
    # Cached casts of the weights would go stale inside a graph.
    return torch.autocast(device.type, torch.bfloat16, enabled=half, cache_enabled=False)


def is_built_in(model: nn.Module) -> bool:
    """Whether every layer is ours or torch's, and so is known to read nothing back from a GPU."""
    return all(type(layer).__module__.partition(".")[0] in _BUILT_IN for layer in model.modules())


def batch_limit(batch_points: int | None, model: nn.Module) -> int:
    """The most points in a forward pass: `batch_points`, or the default for this network.

    A GPU samples clouds side by side, so a batch there should hold many, if they are sure to fit.
    """
    if batch_points is not None:
        return batch_points
    device = next(model.parameters()).device
    if device.type != "cuda" or not any(type(layer) is LpnNext for layer in model.modules()):
        return BATCH_POINTS
    fitting = torch.cuda.get_device_properties(device).total_memory // _BYTES_PER_POINT
    return min(1 << fitting.bit_length() - 1, _MOST_BATCH_POINTS)


class Inference(nn.Module):
    """Gives the logits of `model`, which is in eval mode, by the fastest means on its device.

    Only a GPU follows the run's `precision`; a CPU labels in float32.
    """

    def __init__(self, model: nn.Module, precision: str = "auto") -> None:
        super().__init__()
        self.model, self.precision = model, precision
        self._replay = Graphed(self._logits) if is_built_in(model) else self._logits

    def forward(
        self,
        pos: Tensor,
        features: Tensor | None = None,
        category: Tensor | None = None,
        *,
        lengths: Tensor | None = None,
        start: Tensor | None = None,
    ) -> Tensor:
        small = pos.shape[0] * pos.shape[1] <= _MOST_GRAPHED_POINTS
        return (self._replay if small else self._logits)(pos, features, category, lengths, start)

    @torch.no_grad()
    def _logits(self, pos: Tensor, features: Tensor | None, *rest: Tensor | None) -> Tensor:
        options = dict(zip(("category", "lengths", "start"), rest, strict=True))
        with autocast(pos.device, "float32" if pos.is_cpu else self.precision):
            return self.model(pos, features, **options)
