"""The processes that train one run: a single one, or those of torchrun or accelerate launch."""

import atexit
import logging
import os
from collections.abc import Callable

import torch
from accelerate import Accelerator
from accelerate.utils import broadcast_object_list

from pointdata.errors import DataError
from pointinfer.devices import pick_device
from pointinfer.errors import RunError

logger = logging.getLogger(__name__)


class Team:
    """This process's place among the trainers, and its device."""

    def __init__(self, device: str | None) -> None:
        self.device = pick_device(device)
        launched = int(os.environ.get("WORLD_SIZE", "1")) > 1
        # Accelerate fixes device and precision once per process, so both are handled here and
        # consecutive runs in one program may differ in them.
        self.accelerator = Accelerator(
            cpu=launched and self.device.type == "cpu",
            device_placement=False,
            mixed_precision="no",
            gradient_accumulation_steps=1,
        )
        self.size: int = self.accelerator.num_processes
        self.rank: int = self.accelerator.process_index
        self.leads = self.rank == 0
        if self.size > 1:
            self.device = self.accelerator.device if self.device.type != "cpu" else self.device
            atexit.register(self.accelerator.state.destroy_process_group)

    def say(self, message: str) -> None:
        """Log `message` once for the whole team."""
        if self.leads:
            logger.info(message)

    def sum(self, tensor: torch.Tensor) -> torch.Tensor:
        """The sum of `tensor` over the processes."""
        return self.accelerator.reduce(tensor, "sum") if self.size > 1 else tensor

    def share_buffers(self, model: torch.nn.Module) -> None:
        """Give every process the leader's running statistics."""
        if self.size > 1:
            for buffer in model.buffers():
                torch.distributed.broadcast(buffer, 0)

    def lead[T](self, action: Callable[[], T]) -> T:
        """Run `action` in the leader alone. All wait, and all get its result or its refusal."""
        if self.size == 1:
            return action()
        outcome: list[object] = [None]
        if self.leads:
            try:
                outcome[0] = action()
            except (RunError, DataError, OSError) as error:
                outcome[0] = error
        [result] = broadcast_object_list(outcome)
        if isinstance(result, Exception):
            raise result
        return result
