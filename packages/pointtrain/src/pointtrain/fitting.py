"""`fit`: from a config to a finished, scored run folder."""

import logging
import os
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from pointdata.datasets import Dataset
from pointdata.extras import MissingExtraError
from pointdata.resident import ResidentShapes
from pointinfer.errors import RunError, memory_advice
from pointinfer.evaluation import evaluate
from pointinfer.picture import draw_predictions
from pointinfer.plugins import import_plugins
from pointinfer.run import Run, load, rebuild_model
from pointinfer.spec import RunSpec, write_json
from pointinfer.tables import scores_table
from pointtrain import planning, transfer
from pointtrain.batches import Piece, StepBatches, Stream, derive_seed
from pointtrain.checkpoint import CHECKPOINT_FILE
from pointtrain.config import TrainConfig
from pointtrain.folder import PICTURE_FILE, SCORES_FILE, claim, clear_results, fresh_folder
from pointtrain.loop import Loop
from pointtrain.mixing import Mix, with_simulation_planned
from pointtrain.recipes import DEFAULT_MODEL, Settings
from pointtrain.step import Stepper
from pointtrain.team import Team

MAX_DEFAULT_WORKERS = 4
# A budget in minutes becomes a step count by timing throwaway steps for this share of it.
TRIAL_SHARE = 0.03
MAX_TRIAL_SECONDS = 30.0
UNTIMED_BURSTS = 2  # these compile kernels and start workers
GPU_BURST = 16  # steps timed together, since the host prepares one while a GPU runs the last

logger = logging.getLogger(__name__)


def fit(config: TrainConfig) -> Run:
    """Train, print the held-out scores, draw some predictions, and return the loaded run.

    Raises RunError or DataError for what the user can put right, and KeyboardInterrupt once a
    Ctrl-C or SIGTERM has been answered with a checkpoint.
    """
    out = None if config.out is None else Path(config.out).expanduser()
    plugins = import_plugins(config.plugins)
    stored = earlier = None
    if config.resume and out is not None:
        stored = planning.continued(config, RunSpec.read(out))
        rebuild_model(stored)
    else:
        config, earlier = transfer.with_network(config)
        planning.check_model(config)
    team = Team(config.device)
    with ExitStack() as held:
        folder = out or team.lead(lambda: fresh_folder(config.model or DEFAULT_MODEL))
        reuse = config.resume or config.overwrite
        team.lead(lambda: held.enter_context(claim(folder, reuse=reuse)))
        with team.accelerator.local_main_process_first():  # which builds the cache
            dataset = planning.open_data(config, stored)
        spec = stored or planning.plan(config, dataset, plugins)
        if earlier is not None and config.init is not None:
            spec = transfer.inheriting(spec, config.init, earlier)
        settings = Settings(**spec.training.settings)
        batches = _batches(spec, settings, dataset, team)
        with memory_advice(
            f"lower --batch-size (now {settings.batch_size}) or --points, or raise --accumulate "
            f"(now {settings.accumulate}), which --resume allows"
        ):
            _train(config, folder, spec, batches, team)
            run = load(folder, device=team.device)
            _report(run, batches, team)
    return run


def _batches(spec: RunSpec, settings: Settings, dataset: Dataset, team: Team) -> StepBatches:
    if settings.batch_size < team.size * settings.accumulate:
        raise RunError(
            f"--batch-size {settings.batch_size} cannot be shared among {team.size} process(es) "
            f"of {settings.accumulate} pass(es) each: raise it, or lower --accumulate"
        )
    return StepBatches(
        dataset,
        spec.data.trained(),
        seed=spec.training.seed,
        batch_size=settings.batch_size,
        accumulate=settings.accumulate,
        rank=team.rank,
        processes=team.size,
    )


def _train(
    config: TrainConfig, folder: Path, spec: RunSpec, batches: StepBatches, team: Team
) -> None:
    resident = None
    if team.device.type != "cpu" and config.workers is None:
        resident = ResidentShapes.load(batches.dataset, batches.names, team.device)

    def stream(steps: range) -> Iterator[list[Piece]]:
        if resident is not None:
            return batches.stream_resident(steps, resident)
        spare_cores = min(MAX_DEFAULT_WORKERS, (os.cpu_count() or 1) - 1)
        default = 0 if team.device.type == "cpu" else spare_cores
        workers = default if config.workers is None else config.workers
        return batches.stream(steps, workers=workers, pinned=team.device.type == "cuda")

    if not config.resume:
        spec = _sized(config, spec, batches.dataset, lambda: stream(range(2**31)), team)
    if spec.training.settings.get("simulate"):
        batches.mix = Mix(batches.dataset, spec)
        batches.mix.simulation.prepare()  # before any worker starts
    team.lead(lambda: _begin(folder, spec, resume=config.resume))
    model = _first_weights(spec)
    if spec.training.init is not None and not (folder / CHECKPOINT_FILE).exists():
        transfer.take_weights(model, spec)
    stepper = Stepper(model, spec, team)
    loop = Loop(folder, spec, batches, stepper, team, 60 * config.checkpoint_minutes)
    loop.run(stream(range(loop.progress.step, spec.training.steps)))


def _first_weights(spec: RunSpec) -> nn.Module:
    torch.manual_seed(derive_seed(spec.training.seed, Stream.WEIGHTS))
    return rebuild_model(spec)


def _sized(
    config: TrainConfig,
    spec: RunSpec,
    dataset: Dataset,
    stream: Callable[[], Iterator[list[Piece]]],
    team: Team,
) -> RunSpec:
    """A new run's `spec` with its final steps, which a budget in minutes must time."""
    if config.minutes is None:
        return with_simulation_planned(spec, dataset, optional=False)
    most, trial = spec.training.steps, Stepper(_first_weights(spec), spec, team)
    steps = _steps_within(60 * config.minutes, most, trial, stream(), team)
    spec = replace(spec, training=replace(spec.training, steps=steps))
    spec = with_simulation_planned(spec, dataset, optional=not config.simulate)
    if steps == most or spec.training.steps < steps:
        team.say(
            f"Training will end before {config.minutes:g} minutes: with so little data, more "
            "steps tend to overfit. --steps sets any length."
        )
    return spec


def _steps_within(
    seconds: float, most: int, trial: Stepper, batches: Iterator[list[Piece]], team: Team
) -> int:
    """How many steps fit in `seconds`, less the time that this trial takes, up to `most`."""
    burst = 1 if team.device.type == "cpu" else GPU_BURST

    def timed_burst() -> float:
        began = time.monotonic()
        [trial(0, next(batches)) for _ in range(burst)][-1].item()
        taken = torch.tensor(time.monotonic() - began, device=team.device)
        return team.sum(taken).item() / team.size

    for _ in range(UNTIMED_BURSTS):
        timed_burst()
    enough = min(TRIAL_SHARE * seconds, MAX_TRIAL_SECONDS)
    times = [timed_burst()]
    while sum(times) < enough:
        if len(times) > UNTIMED_BURSTS and most * max(times) / burst < seconds / 2:
            return most
        times.append(timed_burst())
    settled = statistics.fmean(times[len(times) // 2 :]) / burst  # early steps still fill caches
    return min(most, max(1, int((seconds - sum(times)) / settled)))


def _begin(folder: Path, spec: RunSpec, *, resume: bool) -> None:
    if not resume:
        clear_results(folder)
    spec.write(folder)
    training = spec.training
    data = "synthetic demo shapes" if spec.schema.synthetic else f"samples of {spec.data.kind}"
    network = "upright " * bool(spec.model.fields.get("upright")) + spec.model.name
    logger.info(
        f"Training {network} on {len(spec.data.trained()):,} {data} into {folder}: "
        f"{training.recipe} recipe, {training.steps:,} steps of {training.settings['batch_size']} "
        f"({training.steps / training.steps_per_epoch:.4g} epochs)."
    )
    if training.settings.get("simulate"):
        logger.info("Simulated airborne tiles take a share of the crops (--no-simulate).")


def _report(run: Run, batches: StepBatches, team: Team) -> None:
    """Score and draw the validation split or, where there is none, the test split."""
    data, dataset, points = run.spec.data, batches.dataset, batches.scoring_points
    split = next((split for split in ("val", "test") if data.held_out(split)), None)
    if split is None:
        team.say(f"{run.folder} is trained but not scored: {data.split_origin}.")
        return
    scores = evaluate(run, dataset, split=split, batch_points=points, shared=team.size > 1)

    def publish() -> None:
        print(scores_table(scores))
        write_json(run.folder / SCORES_FILE, scores.to_dict())
        try:
            draw_predictions(run, dataset, data.held_out(split), run.folder / PICTURE_FILE, points)
        except MissingExtraError as error:
            logger.warning(f"No picture is drawn: {error}")
        else:
            print(f"\nPredictions beside the truth: {run.folder / PICTURE_FILE}")

    team.lead(publish)
