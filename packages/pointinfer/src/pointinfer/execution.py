"""How the commands run a network: in which precision, and whether as CUDA graphs."""

import torch
from torch import Tensor, nn

from pointops_core import Graphed
from pointops_core.matmul import has_bfloat16

_BUILT_IN = ("torch", "lean_blocks", "pointnets")


def autocast(device: torch.device, precision: str) -> torch.autocast:
    """The context for a run's `precision`: "float32", "bfloat16", or "auto" for a GPU's best."""
    half = has_bfloat16(device) if precision == "auto" else precision == "bfloat16"
    # Cached casts of the weights would go stale inside a graph.
    return torch.autocast(device.type, torch.bfloat16, enabled=half, cache_enabled=False)


def is_built_in(model: nn.Module) -> bool:
    """Whether every layer is ours or torch's, and so is known to read nothing back from a GPU."""
    return all(type(layer).__module__.partition(".")[0] in _BUILT_IN for layer in model.modules())


class Inference(nn.Module):
    """Gives the logits of `model`, which is in eval mode, by the fastest means on its device.

    Only a GPU follows the run's `precision`; a CPU labels in float32.
    """

    def __init__(self, model: nn.Module, precision: str = "auto") -> None:
        super().__init__()
        self.model, self.precision = model, precision
        self._run = Graphed(self._logits) if is_built_in(model) else self._logits

    def forward(
        self,
        pos: Tensor,
        features: Tensor | None = None,
        category: Tensor | None = None,
        *,
        lengths: Tensor | None = None,
        start: Tensor | None = None,
    ) -> Tensor:
        return self._run(pos, features, category, lengths, start)

    @torch.no_grad()
    def _logits(self, pos: Tensor, features: Tensor | None, *rest: Tensor | None) -> Tensor:
        options = dict(zip(("category", "lengths", "start"), rest, strict=True))
        with autocast(pos.device, "float32" if pos.is_cpu else self.precision):
            return self.model(pos, features, **options)
