"""CUDA graphs. A small network's kernels take less time to run than Python takes to launch them."""

import gc
import threading
from collections import Counter
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

PLAIN_CALLS = 2  # these compile the kernels, and spare a rare shape the cost of a recording
MAX_GRAPHS = 32
_turn = threading.RLock()  # a graph has one set of inputs, so threads take turns


def has_graphs(device: torch.device) -> bool:
    return device.type == "cuda"


class _Recording(NamedTuple):
    graph: "torch.cuda.CUDAGraph"
    inputs: list[Any]
    output: Tensor


class Graphed:
    """Calls `function`. On CUDA, shapes that keep coming back are replayed as one graph.

    The function must launch the same work whenever its tensors have the same shapes and its other
    arguments are equal, and read nothing back. It may train, if it leaves no gradient behind: a
    replay repeats its changes to tensors that outlive it, and draws new random numbers.

    Args:
        function: Takes tensors, the first of which gives the device, and hashable values. It
            returns one tensor, which carries no gradient.
    """

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self.function = function
        self._calls: Counter[Hashable] = Counter()
        self._recordings: dict[Hashable, _Recording] = {}
        # cuBLAS keeps a workspace for each stream, which some versions of torch free with any graph
        # recorded on it. So graphs that die together share a stream, and no others.
        self._stream = cache(torch.cuda.Stream)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy makes its own recordings."""
        return Graphed, (self.function,)

    def __call__(self, *args: Any) -> Tensor:
        if not has_graphs(args[0].device):
            return self.function(*args)
        key = tuple((x.shape, x.dtype, x.device) if isinstance(x, Tensor) else x for x in args)
        with _turn, torch.cuda.device(args[0].device):
            if key not in self._recordings:
                self._calls[key] += 1
                if self._calls[key] <= PLAIN_CALLS or len(self._recordings) == MAX_GRAPHS:
                    return self.function(*args)
                self._recordings[key] = self._record(args)
            graph, inputs, output = self._recordings[key]
            for kept, given in zip(inputs, args, strict=True):
                if isinstance(kept, Tensor):
                    kept.copy_(given)
            graph.replay()
            return output.clone()

    def _record(self, args: tuple[Any, ...]) -> _Recording:
        inputs = [x.clone() if isinstance(x, Tensor) else x for x in args]
        # Graphs never run at once and keep nothing between replays, so they share their memory.
        pool = next((earlier.graph.pool() for earlier in self._recordings.values()), None)
        gc.collect()  # freeing a discarded graph would break the recording
        graph = torch.cuda.CUDAGraph()
        stream = self._stream(args[0].device)
        # A loader's thread may pin memory meanwhile.
        with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
            output = self.function(*inputs)
        return _Recording(graph, inputs, output)
