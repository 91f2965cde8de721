"""Which of a training's crops are simulated.

A few real tiles are learned by heart after `useful_steps`. Simulated crops stretch the training
without showing the real ones much more often: they have an opening to themselves, then share the
steps with real crops, and leave the ending to those.
"""

import logging
import math
from dataclasses import replace

from pointdata.datasets import Dataset
from pointdata.datasets.scans.dataset import Scans
from pointdata.datasets.scans.simulated import Simulation
from pointdata.errors import DataError
from pointinfer.errors import RunError
from pointinfer.spec import RunSpec
from pointtrain.recipes import Settings, useful_steps
from pointtrain.schedule import REAL_ENDING

LEAST_STRETCH, MOST_STRETCH = 2, 6  # of a whole training, in useful steps
_LONGEST_OPENING = 0.75  # a share of the steps
_RAREST_REAL = 4  # after the opening, at least one crop in this many is real

logger = logging.getLogger(__name__)


def can_simulate(dataset: Scans, names: list[str]) -> bool:
    try:
        Simulation(dataset, names)
    except DataError as reason:
        logger.debug(f"No simulated tiles: {reason}.")
        return False
    return True


def with_simulation_planned(spec: RunSpec, dataset: Dataset, *, optional: bool) -> RunSpec:
    """A new run that may simulate, once its steps are known, with the opening that they leave room
    for. An `optional` simulation is dropped where they are too few for it to pay."""
    training = spec.training
    if not (training.settings["simulate"] and isinstance(dataset, Scans)):
        return spec
    useful = useful_steps(dataset.crops(spec.data.trained()), training.settings["batch_size"])
    steps, spare = training.steps, training.steps - LEAST_STRETCH * useful
    changes: dict[str, int]
    if optional and spare < 0:
        steps, changes = min(steps, useful), {"simulate": False}
    else:
        most = 0 if training.init else int(_LONGEST_OPENING * steps)  # it would erase those weights
        changes = {"opening": max(0, min(spare, most))}
    return replace(
        spec, training=replace(training, steps=steps, settings=training.settings | changes)
    )


class Mix:
    """Simulated crops for the run `spec`."""

    def __init__(self, dataset: Dataset, spec: RunSpec) -> None:
        names, settings = spec.data.trained(), Settings(**spec.training.settings)
        if not isinstance(dataset, Scans):
            raise RunError(f"cannot --simulate: that is for airborne scans, not {dataset.kind}")
        try:
            self.simulation = Simulation(dataset, names)
        except DataError as reason:
            raise RunError(f"cannot --simulate: {reason}") from reason
        self._opening, self._batch_size = settings.opening, settings.batch_size
        self._rest = spec.training.steps - settings.opening
        stretch = self._rest / useful_steps(dataset.crops(names), settings.batch_size)
        self._period = min(max(stretch, LEAST_STRETCH), _RAREST_REAL)

    def simulates(self, step: int, slot: int) -> bool:
        """Whether this place in this step's batch is simulated. Real crops are evenly spread."""
        step -= self._opening
        if not 0 <= step < (1 - REAL_ENDING) * self._rest:
            return step < 0
        crop = step * self._batch_size + slot
        return math.floor(crop / self._period) == math.floor((crop - 1) / self._period)
