"""Trading a little arithmetic for the tensors that a backward pass needs."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint


class _State(threading.local):
    replaying = False  # inside the second run of `recompute`
    rebuilding = False  # inside `rebuild_activations`


_state = _State()


@contextmanager
def _setting(name: str, value: bool) -> Iterator[None]:
    before = getattr(_state, name)
    setattr(_state, name, value)
    try:
        yield
    finally:
        setattr(_state, name, before)


def is_replaying() -> bool:
    """Whether this is the second run of a recomputed function, which must leave no trace."""
    return not torch.compiler.is_compiling() and _state.replaying


def recompute[Result](function: Callable[..., Result], *args: Any, random: bool = True) -> Result:
    """Call `function` keeping only its inputs, and run it again in the backward pass.

    The running statistics of a `Norm` update once. If the function draws no random numbers, set
    `random` to False, which spares saving the generator's state.
    """
    if not torch.is_grad_enabled():
        return function(*args)
    options: dict[str, Any] = {"use_reentrant": False, "preserve_rng_state": random}
    if torch.compiler.is_compiling():
        return checkpoint(function, *args, **options)
    runs = [False]

    def run(*inputs: Any) -> Result:
        replaying, runs[0] = runs[0] or _state.replaying, True
        with _setting("rebuilding", False), _setting("replaying", replaying):
            return function(*inputs)

    return checkpoint(run, *args, **options)


class _Recipe:
    """How to get a tensor back: as it is, or as `build(*inputs)` from other recipes."""

    def __init__(self, tensor: Tensor) -> None:
        self.version = tensor._version
        self.tensor: Tensor | None = tensor.detach()
        self.build: Callable[..., Tensor] | None = None
        self.inputs: list[_Recipe | None] = []

    def get(self) -> Tensor:
        if self.build is not None:
            return self.build(*(None if part is None else part.get() for part in self.inputs))
        if self.tensor is None or self.tensor._version != self.version:
            raise RuntimeError("a tensor needed for the backward pass was modified in place")
        return self.tensor

    def depth(self) -> int:
        return max((part.depth() + 1 for part in self.inputs if part is not None), default=0)


def _pack(tensor: Tensor) -> _Recipe:
    recipe = getattr(tensor, "_lean_recipe", None)
    return recipe if recipe is not None and recipe.version == tensor._version else _Recipe(tensor)


def rebuildable(result: Tensor, build: Callable[..., Tensor], *inputs: Tensor | None) -> Tensor:
    """Note that `result` equals a cheap `build(*inputs)`, whose inputs are kept anyway."""
    if torch.compiler.is_compiling() or not (_state.rebuilding and result.requires_grad):
        return result
    recipe = _Recipe(result)
    recipe.tensor, recipe.build = None, build
    recipe.inputs = [None if tensor is None else _pack(tensor) for tensor in inputs]
    if recipe.depth() <= 2:  # a chain of residuals would cost its length at every link
        result._lean_recipe = recipe  # type: ignore[attr-defined]
    return result


@contextmanager
def _rebuilding() -> Iterator[None]:
    with _setting("rebuilding", True), torch.autograd.graph.saved_tensors_hooks(_pack, _Recipe.get):
        yield


def rebuild_activations() -> Any:
    """A context in which the output of a `Norm` is not kept for the backward pass, but rebuilt from
    its input in one pass. That halves the memory of a stack of layers.

    It stands aside under `torch.compile`, which makes this choice itself, and under another
    saved-tensor hook such as checkpointing.
    """
    if torch.compiler.is_compiling() or not torch.is_grad_enabled():
        return nullcontext()
    hooked = torch._C._autograd._top_saved_tensors_default_hooks(False) is not None
    return nullcontext() if hooked else _rebuilding()
