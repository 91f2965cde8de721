"""Which of a training's crops are simulated.

A few real tiles are learned by heart after `useful_steps`. Simulated crops stretch the training
without showing the real ones much more often.
"""

import logging
import math

from pointdata.datasets import Dataset
from pointdata.datasets.scans.dataset import Scans
from pointdata.datasets.scans.simulated import Simulation
from pointdata.errors import DataError
from pointinfer.errors import RunError
from pointtrain.recipes import useful_steps

LEAST_STRETCH, MOST_STRETCH = 2, 4
REAL_ENDING = 0.15  # the share of steps, at the end, that see real crops alone

logger = logging.getLogger(__name__)


def can_simulate(dataset: Scans, names: list[str]) -> bool:
    try:
        Simulation(dataset, names)
    except DataError as reason:
        logger.debug(f"No simulated tiles: {reason}.")
        return False
    return True


class Mix:
    """Simulated crops for a training of `steps` on the samples `names`."""

    def __init__(self, dataset: Dataset, names: list[str], steps: int, batch_size: int) -> None:
        if not isinstance(dataset, Scans):
            raise RunError(f"cannot --simulate: that is for airborne scans, not {dataset.kind}")
        try:
            self.simulation = Simulation(dataset, names)
        except DataError as reason:
            raise RunError(f"cannot --simulate: {reason}") from reason
        self.useful_steps = useful_steps(dataset.crops(names), batch_size)
        self.steps, self._batch_size = steps, batch_size

    def simulates(self, step: int, slot: int) -> bool:
        """Whether this place in this step's batch is simulated. Real crops are evenly spread."""
        if step >= (1 - REAL_ENDING) * self.steps:
            return False
        stretch = min(max(self.steps / self.useful_steps, LEAST_STRETCH), MOST_STRETCH)
        crop = step * self._batch_size + slot
        return math.floor(crop / stretch) == math.floor((crop - 1) / stretch)
