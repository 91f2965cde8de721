"""Chooses the kernels that serve a device."""

import functools
import importlib
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any, Literal

import torch

Backend = Literal["reference", "numba", "triton"]
_MODULES = {"reference": ".reference", "numba": ".cpu", "triton": ".cuda"}
_forced: list[Backend] = []  # not thread-local: the backward pass may run on another thread


@contextmanager
def use_backend(name: Backend) -> Iterator[None]:
    """Run every operator in the process on one backend, to test it or to time it."""
    if name not in _MODULES:
        raise ValueError(f"unknown backend {name!r}; choose from {', '.join(_MODULES)}")
    _forced.append(name)
    try:
        yield
    finally:
        _forced.pop()


def backend_for(device: torch.device) -> Backend:
    """The backend that an operator on `device` would run on now."""
    if _forced:
        return _forced[-1]
    if device.type == "cpu":
        return "numba"
    return "triton" if device.type == "cuda" and _triton_works() else "reference"


def fusible[**Params, Result](definition: Callable[Params, Result]) -> Callable[Params, Result]:
    """Mark a chain of small operations that the Triton backend has a function of the same name for.

    On a GPU each link would cost a launch. The chain itself runs on every other backend, under a
    compiler, and where that function returns NotImplemented. That function records no gradient.
    """

    @functools.wraps(definition)
    def run(*args: Params.args, **kwargs: Params.kwargs) -> Result:
        first: Any = args[0]
        real = not torch.compiler.is_compiling() and type(first) is torch.Tensor
        if real and first.numel() and backend_for(first.device) == "triton":
            result = getattr(load("triton"), definition.__name__)(*args, **kwargs)
            if result is not NotImplemented:
                return result
        return definition(*args, **kwargs)

    return run


@functools.cache
def load(name: Backend) -> ModuleType:
    return importlib.import_module(_MODULES[name], __package__)


@functools.cache
def _triton_works() -> bool:
    try:
        # Starting the driver builds a small C extension, as every kernel launch will.
        importlib.import_module("triton.runtime").driver.active.get_current_target()
    except Exception as error:
        warnings.warn(
            "Triton cannot run here, so CUDA uses the slower plain-torch operators. "
            f"It needs Linux, a C compiler and Python's headers ({error}).",
            stacklevel=2,
        )
        return False
    return True
