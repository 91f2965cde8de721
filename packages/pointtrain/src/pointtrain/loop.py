"""The training loop: steps, validation, checkpoints, and stopping safely."""

import logging
import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from pointinfer.errors import RunError
from pointinfer.execution import Inference
from pointinfer.scoring import score_samples
from pointinfer.spec import RunSpec
from pointtrain.batches import Piece, StepBatches
from pointtrain.checkpoint import State
from pointtrain.logs import Logs
from pointtrain.step import Stepper
from pointtrain.team import Team

# The loop waits for the device, to read the loss and log it, only this often and at epochs' ends.
LOG_STEPS = 25
# Epochs shorter than this share a checkpoint, so that writing never outweighs training.
MIN_CHECKPOINT_SECONDS = 5.0


class Loop:
    """Takes a run from its last checkpoint to its last step."""

    def __init__(
        self,
        folder: Path,
        spec: RunSpec,
        batches: StepBatches,
        stepper: Stepper,
        team: Team,
        checkpoint_seconds: float,
    ) -> None:
        self.folder = folder
        self.spec = spec
        self.batches = batches
        self.stepper = stepper
        self.schedule = stepper.schedule
        self.team = team
        self.checkpoint_seconds = checkpoint_seconds
        self.state = State(stepper.model, stepper.optimizer)
        self.state.restore(folder)
        self.progress = self.state.progress
        self._logs = Logs(folder)
        self._validation = spec.data.held_out("val")
        self._inference = Inference(stepper.model, stepper.settings.precision)
        self._saved_step = self.progress.step
        self._saved_at = time.monotonic()
        self._loss_sum = torch.zeros((), device=team.device)
        if team.leads:
            self._loss_sum += self.progress.loss_sum

    def run(self, stream: Iterator[list[Piece]]) -> None:
        """Train on `stream`, which starts at the checkpoint's step."""
        progress, steps = self.progress, self.schedule.steps
        if progress.step:
            self.team.say(f"Resuming {self.folder} after step {progress.step:,} of {steps:,}.")
            self.team.lead(self._publish)  # the trainer may have died just after its commit
        shown = None if self.team.leads else True  # None: on a terminal only
        with (
            _stop_requests() as stop,
            logging_redirect_tqdm(_loggers_with_handlers()),
            tqdm(total=steps, initial=progress.step, unit="step", disable=shown) as bar,
        ):
            began = time.monotonic()
            for pieces in stream:
                self._loss_sum += self.stepper(progress.step, pieces)
                progress.step += 1
                bar.update()
                # Several processes can agree to pause only where they all wait anyway.
                alone = self.team.size == 1
                if self._logs_now() or (alone and (stop.is_set() or self._overdue())):
                    self._pause(stop, began, bar)
                    began = time.monotonic()

    def _pause(self, stop: threading.Event, began: float, bar: tqdm) -> None:
        progress, schedule = self.progress, self.schedule
        wishes = torch.tensor([stop.is_set(), self._wants_checkpoint()], device=self.team.device)
        report = self.team.sum(torch.cat([self._loss_sum[None], wishes]))
        progress.loss_sum, stopping, due = report.tolist()
        progress.seconds += time.monotonic() - began
        if not math.isfinite(progress.loss_sum):
            raise self._diverged("the loss is")
        if self._logs_now():
            self._log_row()
            bar.set_postfix_str(f"loss {progress.log[-1]['loss']:.3f}", refresh=False)
        finished = progress.step == schedule.steps
        if schedule.validates_after(progress.step):
            row = progress.log[-1]
            score = f", {self._validate()}" if self._validation else ""
            self.team.say(f"Epoch {row['epoch']:g}: loss {row['loss']:.3f}{score}")
        if finished or stopping or due:
            self._save()
        if stopping and not finished:
            raise KeyboardInterrupt(
                f"stopped after step {progress.step:,}; {self._how_to_resume()}"
            )

    def _logs_now(self) -> bool:
        step = self.progress.step
        return step % LOG_STEPS == 0 or step == self.schedule.steps or self._epoch_ended()

    def _epoch_ended(self) -> bool:
        return self.progress.step % self.schedule.steps_per_epoch == 0

    def _overdue(self) -> bool:
        return time.monotonic() - self._saved_at >= self.checkpoint_seconds

    def _wants_checkpoint(self) -> bool:
        rested = time.monotonic() - self._saved_at >= MIN_CHECKPOINT_SECONDS
        return self._overdue() or (self._epoch_ended() and (rested or not self._saved_step))

    def _log_row(self) -> None:
        progress = self.progress
        steps = progress.step - (progress.log[-1]["step"] if progress.log else 0)
        row = {
            "step": progress.step,
            "epoch": round(progress.step / self.schedule.steps_per_epoch, 4),
            "seconds": round(progress.seconds, 3),
            "learning_rate": self.schedule.learning_rate(progress.step - 1),
            "loss": progress.loss_sum / steps,
        }
        progress.log.append(row)
        progress.loss_sum = 0.0
        self._loss_sum.zero_()

    def _validate(self) -> str:
        """Score, log and perhaps keep the present weights. Returns the score in words."""
        model = self.state.model
        self._require_finite_weights()
        self.team.share_buffers(model)
        scores = score_samples(
            self._inference.eval(),
            self.spec,
            self.batches.dataset,
            self._validation,
            batch_points=self.batches.scoring_points,
            shared=self.team.size > 1,
        )
        model.train()
        row = self.progress.log[-1]
        row.update({f"val_{name}": value for name, value in scores.totals().items()})
        name, value = scores.headline(self.batches.dataset.kind)
        self.state.keep_if_best(value)
        return f"val {name} {100 * value:.1f}"

    def _save(self) -> None:
        self._require_finite_weights()
        self.team.lead(self._commit)
        self._saved_step, self._saved_at = self.progress.step, time.monotonic()

    def _commit(self) -> None:
        with self._disk_errors():
            self.state.commit(self.folder)
        self._saved_step = self.progress.step
        self._publish()

    def _publish(self) -> None:
        with self._disk_errors():
            self.state.publish(self.folder, finished=self.progress.step == self.schedule.steps)
            self._logs.write(self.progress.log)

    @contextmanager
    def _disk_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise RunError(
                f"cannot write to {self.folder}: {error.strerror or error}. "
                f"{self._what_is_safe()}; once that is put right, {self._how_to_resume()}"
            ) from error

    def _require_finite_weights(self) -> None:
        broken = torch.tensor(float(not self.state.is_finite()), device=self.team.device)
        if self.team.sum(broken):
            raise self._diverged("the weights are")

    def _diverged(self, subject: str) -> RunError:
        return RunError(
            f"{subject} not finite by step {self.progress.step:,}. {self._what_is_safe()}. "
            "Train again with a lower --learning-rate"
        )

    def _what_is_safe(self) -> str:
        if not self._saved_step:
            return "No checkpoint was written yet"
        return f"The checkpoint of step {self._saved_step:,} is intact"

    def _how_to_resume(self) -> str:
        plugins = "".join(f" --plugin {name}" for name in self.spec.plugins)
        return f"continue with --resume --out {self.folder}{plugins}"


def _loggers_with_handlers() -> list[logging.Logger]:
    package = logging.getLogger("pointtrain")
    return [package] if package.handlers else []


@contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Turn a first Ctrl-C or SIGTERM into a request to stop. A second Ctrl-C stops at once."""
    stop = threading.Event()

    def request(number: int, frame: object) -> None:
        if stop.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        stop.set()

    in_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main else ()
    before = {number: signal.signal(number, request) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
