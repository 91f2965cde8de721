"""The optimisers of the recipes."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from pointops_core import graphs
from pointops_core.matmul import has_bfloat16, outer_sum, project
from pointtrain.recipes import Settings

_NARROWEST = 32  # a thinner matrix reads raw inputs, and is better left to Adam
_NARROWEST_STACK = 128


def make_optimizer(model: nn.Module, settings: Settings) -> torch.optim.Optimizer:
    """The optimiser that `settings` name, over the model's trainable parameters."""
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    decoupled = settings.optimizer in ("adamw", "muon")
    # Decoupled decay spares biases and norms. The paper adds its decay to the loss, for all.
    groups = [
        {"params": [p for p in trained if p.ndim > 1], "weight_decay": settings.weight_decay},
        {
            "params": [p for p in trained if p.ndim <= 1],
            "weight_decay": 0.0 if decoupled else settings.weight_decay,
        },
    ]
    kind = {"muon": Muon, "adamw": torch.optim.AdamW}.get(settings.optimizer, torch.optim.Adam)
    options: dict[str, Any] = {"eps": settings.epsilon, "amsgrad": settings.optimizer == "amsgrad"}
    if not graphs.has_graphs(trained[0].device):
        return kind(groups, fused=True, **options)
    # A CUDA graph must read the rate from the device.
    optimizer = kind(groups, trained[0].new_zeros((), dtype=torch.float32), fused=True, **options)
    optimizer.register_step_pre_hook(_allow_capture)
    return optimizer


def _allow_capture(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    """A fused step is the same either way, but torch objects unless this flag matches its use."""
    for group in optimizer.param_groups:
        group["capturable"] = torch.cuda.is_current_stream_capturing()


def set_learning_rate(optimizer: torch.optim.Optimizer, rate: float) -> None:
    for group in optimizer.param_groups:
        group["lr"] = group["lr"].fill_(rate) if isinstance(group["lr"], Tensor) else rate


class Muon(torch.optim.AdamW):
    """Muon for the weight matrices and AdamW for all else, with one learning rate and one state.

    `torch.optim.Muon` takes only matrices, and multiplies in bfloat16, which most CPUs emulate.
    """

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._stacks: dict[tuple[torch.Size, ...], Stacks] = {}

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            matrices = [p for p in group["params"] if p.ndim == 2 and min(p.shape) >= _NARROWEST]
            if weights := [weight for weight in matrices if weight.grad is not None]:
                self._move(weights, group["lr"], group["weight_decay"])
        super().step()

    def _move(self, weights: list[Any], rate: Any, decay: float) -> None:
        grads = [weight.grad for weight in weights]
        for weight in weights:
            weight.grad = None
            if not self.state[weight]:  # AdamW expects a step count in every state that it loads
                self.state[weight].update(
                    step=weight.new_zeros(()), momentum=torch.zeros_like(weight)
                )
        momenta = [self.state[weight]["momentum"] for weight in weights]
        torch._foreach_lerp_(momenta, grads, 0.1)
        torch._foreach_lerp_(grads, momenta, 0.9)
        updates = self._orthogonalized(grads)
        # This gives an update the root mean square of Adam's, about 0.2.
        torch._foreach_mul_(updates, [0.2 * max(weight.shape) ** 0.5 for weight in weights])
        torch._foreach_add_(updates, weights, alpha=decay)
        torch._foreach_mul_(updates, rate)
        torch._foreach_sub_(weights, updates)

    def _orthogonalized(self, matrices: list[Tensor]) -> list[Tensor]:
        if matrices[0].is_cpu:
            return [orthogonalize(matrix) for matrix in matrices]
        shapes = tuple(matrix.shape for matrix in matrices)
        if shapes not in self._stacks:
            self._stacks[shapes] = Stacks(shapes, matrices[0].device)
        return self._stacks[shapes].orthogonalize(matrices)


def orthogonalize(matrix: Tensor) -> Tensor:
    """`matrix` with every singular value pushed towards 1."""
    wide = matrix.shape[0] < matrix.shape[1]
    x = _iterate((matrix.T if wide else matrix).contiguous() / matrix.norm().clamp(min=1e-12))
    return x.T if wide else x


def _iterate(x: Tensor) -> Tensor:
    """A quintic Newton-Schulz iteration on a tall matrix of norm 1, or on a stack of them."""
    inner, times = (outer_sum, project) if x.ndim == 2 else (lambda a, b: a.mT @ b, torch.bmm)
    for _ in range(5):
        gram = inner(x, x)
        factor = times(gram, gram).mul_(2.0315).sub_(gram, alpha=4.775)
        factor.diagonal(0, -2, -1).add_(3.4445)
        x = times(x, factor)
    return x


class Stacks:
    """Orthogonalises many matrices in a few batched products, since on a GPU each product costs a
    launch. Those of similar size are padded with zeros, which the iteration leaves alone."""

    def __init__(self, shapes: tuple[torch.Size, ...], device: torch.device) -> None:
        members = defaultdict(list)
        for number, shape in enumerate(shapes):
            members[max(_NARROWEST_STACK, 1 << (min(shape) - 1).bit_length())].append(number)
        self.shapes, self.size, places = [], 0, {}
        for width, numbers in members.items():
            height = -(-max(max(shapes[number]) for number in numbers) // 8) * 8
            self.shapes.append(torch.Size([len(numbers), height, width]))
            for number in numbers:
                rows, columns = shapes[number]
                down, across = (1, width) if rows < columns else (width, 1)
                place = torch.arange(rows)[:, None] * down + torch.arange(columns) * across
                places[number] = self.size + place.flatten()
                self.size += height * width
        self.places = torch.cat([places[number] for number in sorted(places)]).to(device)
        self.dtype = torch.bfloat16 if has_bfloat16(device) else torch.float32

    def orthogonalize(self, matrices: list[Tensor]) -> list[Tensor]:
        flat = torch.cat([matrix.flatten() for matrix in matrices])
        padded = flat.new_zeros(self.size).index_put_((self.places,), flat)
        parts = padded.split([shape.numel() for shape in self.shapes])
        for part, shape in zip(parts, self.shapes, strict=True):
            stack = part.view(shape)
            norms = torch.linalg.vector_norm(stack, dim=(1, 2), keepdim=True).clamp(min=1e-12)
            stack.copy_(_iterate((stack / norms).to(self.dtype)))
        pieces = padded[self.places].split([matrix.numel() for matrix in matrices])
        return [piece.view_as(matrix) for piece, matrix in zip(pieces, matrices, strict=True)]
