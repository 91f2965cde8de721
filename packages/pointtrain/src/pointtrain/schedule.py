"""The learning rate and the batch-norm momentum, as functions of the step."""

import math
from dataclasses import dataclass

from pointtrain.recipes import Settings

MIN_NORM_MOMENTUM = 0.01
MAX_VALIDATIONS = 10
# With simulated crops, the schedule runs up to three times. After the opening, it starts again at a
# lower peak. Its tail is too slow to unlearn where the simulation differs from the survey, so it
# runs once more within the last steps, which see real crops alone.
RATE_AFTER_OPENING, ENCORE_RATE = 0.6, 0.1
REAL_ENDING, ENCORE_SHARE = 0.15, 0.12  # shares of the steps after the opening


@dataclass(frozen=True)
class Schedule:
    """The course of a run of `steps` steps, which count from 0."""

    settings: Settings
    steps: int
    steps_per_epoch: int

    def learning_rate(self, step: int) -> float:
        opening = self.settings.opening
        if step < opening:
            return self._rate(step, opening)
        encore = int(ENCORE_SHARE * (self.steps - opening)) if self.settings.simulate else 0
        main = self.steps - encore
        if encore and step >= main:
            return ENCORE_RATE * self._rate(step - main, encore)
        return (RATE_AFTER_OPENING if opening else 1) * self._rate(step - opening, main - opening)

    def _rate(self, step: int, steps: int) -> float:
        settings = self.settings
        warmup = math.ceil(settings.warmup * steps)
        if step < warmup:
            return settings.learning_rate * (step + 1) / warmup
        if settings.decay is None:
            factor = (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2
        else:
            factor = settings.decay ** (self._age(step) // settings.decay_period)
        return max(settings.min_learning_rate, settings.learning_rate * factor)

    def norm_momentum(self, step: int) -> float | None:
        """None where the network keeps its own."""
        if self.settings.norm_momentum is None:
            return None
        halvings = self._age(step) // self.settings.norm_period
        return max(MIN_NORM_MOMENTUM, self.settings.norm_momentum * 0.5**halvings)

    def validates_after(self, done: int) -> bool:
        """Whether to validate after `done` steps: at evenly spaced epochs, and at the end."""
        epochs_apart = math.ceil(self.steps / self.steps_per_epoch / MAX_VALIDATIONS)
        return done == self.steps or done % (epochs_apart * self.steps_per_epoch) == 0

    def _age(self, step: int) -> int:
        if self.settings.period_unit == "epochs":
            return step // self.steps_per_epoch
        return step * self.settings.batch_size
