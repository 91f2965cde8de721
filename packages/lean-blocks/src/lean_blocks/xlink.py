"""Cross-links between neighbouring resolutions."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from .geometry import Link
from .linear import Linear
from .transition import Transition

XlinkMode = Literal["sum", "concat"]


class Xlink(nn.Module):
    """Carries features to the next finer ("up") or coarser ("down") resolution.

    By sum, a layer matches the widths, and it always runs at the coarser resolution. By
    concatenation there is no layer, and the result is wider: see `out_channels`.

    Args:
        source_channels: Width of what is sent.
        target_channels: Width of what it joins.
        direction: "up" or "down".
        mode: "sum" or "concat".
        bare: Use a linear layer with no norm and no ReLU, as mResX does.
        bias: Keep the bias in front of the norm.
    """

    def __init__(
        self,
        source_channels: int,
        target_channels: int,
        direction: Literal["up", "down"],
        mode: XlinkMode = "sum",
        *,
        bare: bool = False,
        bias: bool = False,
    ) -> None:
        super().__init__()
        if direction not in ("up", "down"):
            raise ValueError(f"direction must be 'up' or 'down', not {direction!r}")
        if mode not in ("sum", "concat"):
            raise ValueError(f"mode must be 'sum' or 'concat', not {mode!r}")
        self.direction, self.mode = direction, mode
        self.out_channels = target_channels + (source_channels if mode == "concat" else 0)
        self.layer: nn.Module | None = None
        if mode == "sum":
            widths = source_channels, target_channels
            self.layer = Linear(*widths) if bare else Transition(*widths, bias=bias)

    def forward(self, source: Tensor, target: Tensor, link: Link) -> Tensor:
        """Join `source` (B, N, C) to `target` (B, M, C'), or to each slot of (B, M, K, C')."""
        message = link.down(source) if self.direction == "down" else source
        if isinstance(self.layer, Transition):
            if self.direction == "down" and target.ndim == 3:  # the norm adds as it writes
                return self.layer(message, link.coarse.lengths, residual=target)
            message = self.layer(message, link.coarse.lengths)
        elif self.layer is not None:
            message = self.layer(message)
        if self.direction == "up":
            message = link.up(message)
        if target.ndim == 4:
            message = message[:, :, None].expand(-1, -1, target.shape[2], -1)
        return target + message if self.mode == "sum" else torch.cat([target, message], -1)


class Xlinks(nn.Module):
    """All the Xlinks among resolutions of the given `widths`, finest first."""

    def __init__(
        self, widths: Sequence[int], mode: XlinkMode, *, bare: bool = False, bias: bool = False
    ) -> None:
        super().__init__()
        self.out_channels = list(widths)
        self.ups, self.downs = nn.ModuleList(), nn.ModuleList()
        for fine in range(len(widths) - 1):
            for source, target in ((fine + 1, fine), (fine, fine + 1)):
                pair = widths[source], self.out_channels[target]
                xlink = Xlink(*pair, "up" if target == fine else "down", mode, bare=bare, bias=bias)
                (self.ups if target == fine else self.downs).append(xlink)
                self.out_channels[target] = xlink.out_channels

    def forward(
        self, sources: Sequence[Tensor], targets: Sequence[Tensor], links: Sequence[Link]
    ) -> list[Tensor]:
        """Join each resolution's source to its neighbours' targets. `links[i]` is between i and
        i + 1."""
        joined = list(targets)
        for fine, (up, down, link) in enumerate(zip(self.ups, self.downs, links, strict=True)):
            joined[fine] = up(sources[fine + 1], joined[fine], link)
            joined[fine + 1] = down(sources[fine], joined[fine + 1], link)
        return joined
