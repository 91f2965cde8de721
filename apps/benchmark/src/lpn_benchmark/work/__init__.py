"""What is measured. Each function here takes a `Bench` and a case's params, and returns `Work`."""

import importlib.util
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch

from pointops_core.graphs import PLAIN_CALLS


class Skip(Exception):
    """The case cannot be run here, and nothing is wrong. The message names no path."""


class Laps(dict[str, float]):
    """Seconds by name, which a contender that times itself returns in place of an answer."""


@dataclass(frozen=True)
class Bench:
    """Where a case runs."""

    device: torch.device
    data: Path | None
    scratch: Path  # shared by the processes of one case

    def clock(self) -> float:
        """Seconds, once the device has finished."""
        if self.device.type != "cpu":
            torch.accelerator.synchronize(self.device)
        return time.perf_counter()


@dataclass(frozen=True)
class Work:
    """Calls by name, ours first."""

    contenders: dict[str, Callable[[], Any]]
    agree: Callable[[Any, Any], bool] | None = None  # of our answer and a peer's
    once: bool = False  # the call warms itself up, and is too long to repeat


def installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def recorded(call: Callable[[], Any]) -> Callable[[], Any]:
    """`call`, which goes through `Graphed`, with its graph recorded by the first use."""

    @cache
    def warm_up() -> None:
        for _ in range(PLAIN_CALLS):
            call()

    def replay() -> Any:
        warm_up()
        return call()

    return replay
