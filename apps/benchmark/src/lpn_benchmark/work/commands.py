"""The commands as users meet them: start-up, labelling a file, and an epoch of training."""

import contextlib
import csv
import io
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

import pointdata
import pointinfer
import pointtrain
from lpn_benchmark.cases import OURS
from lpn_benchmark.work import Bench, Laps, Skip, Work, installed
from lpn_benchmark.work.clouds import clouds
from pointinfer.spec import LOG_FILE
from pointops_core.graphs import PLAIN_CALLS

TIMED_STEPS = 200


def _python(code: str, *arguments: object) -> None:
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode:
        raise RuntimeError(done.stderr)


def _script(command: str) -> str:
    if not installed(f"lpn_{command}"):
        raise Skip(f"lpn-{command} is not installed")
    return f"from lpn_{command}.cli import main; raise SystemExit(main())"


def fit(bench: Bench, model: str = "lpn", **options: Any) -> "pointinfer.Run":
    config = pointtrain.TrainConfig(
        out=bench.scratch / "run", device=str(bench.device), model=model, **options
    )
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        return pointtrain.fit(config)


def usage(bench: Bench, command: str) -> Work:
    script = _script(command)
    return Work({OURS: lambda: _python(script, "--help")})


def predict(bench: Bench, points: int) -> Work:
    script, source = _script("predict"), bench.scratch / "shape.ply"
    run = fit(bench, steps=1, batch_size=2, data_options={"points": points, "normals": False})
    pos = clouds(bench, "shapes", 1, points)[0].astype(np.float64)
    pointdata.write(source, pointdata.PointCloud(pos))
    arguments = run.folder, source, "--out", source.with_stem("labelled"), "--overwrite"
    options = "--category", "Chair", "--device", bench.device

    def timed(code: str, *arguments: object) -> float:
        began = bench.clock()
        _python(code, *arguments)
        return bench.clock() - began

    def both() -> Laps:
        label = timed(script, *arguments, *options)
        return Laps({OURS: label, "import torch": timed("import torch")})

    return Work({OURS: both})


def scan(bench: Bench, command: str, points: int) -> Work:
    """A whole command on a generated LAZ tile of ground and roofs, 20 points a square metre."""
    pos = np.random.default_rng(0).random((points, 3)) * [*[(points / 20) ** 0.5] * 2, 0.1]
    roof = (pos[:, :2] % 4 < 2).all(axis=1)
    pos[roof, 2] += 4
    tile, run = bench.scratch / "tile.laz", bench.scratch / "run"
    labels = {"classification": np.where(roof, 6, 2)}
    pointdata.write(tile, pointdata.PointCloud(pos.round(2), labels))
    arguments = {
        "train": ("--data", tile, "--steps", 10, "--out", run),
        "evaluate": (run, "--data", tile),
        "predict": (run, tile, "--out", tile.with_stem("labelled")),
    }[command]
    script = _script(command)
    if command != "train":
        fit(bench, data=tile, steps=1, batch_size=1, model="lpn_next")

    def whole() -> Laps:
        began = bench.clock()
        _python(script, *arguments, "--overwrite", "--device", bench.device)
        return Laps({OURS: bench.clock() - began})

    return Work({OURS: whole}, once=True)


def _training_data(bench: Bench) -> Path | None:
    return bench.data if bench.data is not None and bench.data.is_dir() else None


def _log(run: "pointinfer.Run") -> list[dict[str, str]]:
    with (run.folder / LOG_FILE).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def training(bench: Bench, model: str, batch: int, points: int) -> Work:
    """A step of `lpn-train` by its own log, batches and optimiser included, once under way."""

    def step() -> Laps:
        options = {"batch_size": batch, "data_options": {"points": points}, "train_on": "train+val"}
        log = _log(fit(bench, model, data=_training_data(bench), steps=TIMED_STEPS, **options))
        first, last = log[len(log) // 4], log[-1]
        seconds, steps = (float(last[name]) - float(first[name]) for name in ("seconds", "step"))
        return Laps({OURS: seconds / steps})

    return Work({OURS: step}, once=True)


def epoch(bench: Bench, batch: int, points: int) -> Work:
    """The second epoch of a run by its own log, and the same steps on batches made beforehand."""
    from pointdata.datasets import DataOptions, open_dataset
    from pointtrain.batches import StepBatches
    from pointtrain.step import Stepper
    from pointtrain.team import Team

    data = _training_data(bench)

    def both() -> Laps:
        run = fit(bench, data=data, epochs=2, batch_size=batch, data_options={"points": points})
        ends = {float(row["epoch"]): float(row["seconds"]) for row in _log(run)}
        dataset = open_dataset(data, DataOptions(points=points))
        source = StepBatches(dataset, run.spec.data.trained(), seed=0, batch_size=batch)
        steps = range(source.steps_per_epoch, 2 * source.steps_per_epoch)
        ready = {step: source[step] for step in steps}
        stepper = Stepper(run.model.requires_grad_(), run.spec, Team(str(bench.device)))
        for _ in range(PLAIN_CALLS + 1 if bench.device.type == "cuda" else 1):
            stepper(0, source[0])
        began = bench.clock()
        for step, pieces in ready.items():
            stepper(step, pieces)
        return Laps({OURS: ends[2] - ends[1], "bare steps": bench.clock() - began})

    return Work({OURS: both}, once=True)
