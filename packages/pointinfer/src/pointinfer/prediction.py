"""Labelling files and folders: where each output goes, what is left to do, and what failed."""

import logging
import signal
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from pointdata import SUFFIXES, DataError
from pointdata.datasets.scans.scan import cloud_files
from pointdata.files import remove_leftovers
from pointdata.formats.registry import blame, format_of
from pointinfer.adjacency import neighbours
from pointinfer.errors import RunError, memory_advice, unknown_name
from pointinfer.labelling import Labeller
from pointinfer.options import PredictConfig
from pointinfer.output import check_target, files_read, label_file
from pointinfer.prediction_report import PredictionReport
from pointinfer.preview import Watcher
from pointinfer.report import Report
from pointinfer.run import load

logger = logging.getLogger(__name__)


@dataclass
class Outcome:
    """What became of each input."""

    written: dict[Path, Path] = field(default_factory=dict)  # input -> its labelled file
    skipped: dict[Path, Path] = field(default_factory=dict)  # input -> the file already there
    failed: dict[Path, str] = field(default_factory=dict)  # input -> why

    def raise_failures(self) -> None:
        total = len(self.written) + len(self.skipped) + len(self.failed)
        if self.failed:
            first = next(iter(self.failed))
            raise RunError(f"{len(self.failed):,} of {total:,} files failed, such as {first}")


def predict_files(config: PredictConfig, watch: Watcher | None = None) -> Outcome:
    """Label every input. Into a folder, outputs that exist are skipped, and a file that fails is
    logged and leaves the others to go on. `watch` is shown each file's labelled points."""
    out = config.out.expanduser()
    inputs = [path.expanduser() for path in config.inputs]
    for path in inputs:
        if path.suffix.lower() not in SUFFIXES and not path.is_dir():
            if not path.exists():
                raise RunError(f"{path}: no such file or folder")
            with blame(path):
                format_of(path)
    single = len(inputs) == 1 and not inputs[0].is_dir() and bool(out.suffix) and not out.is_dir()
    targets = {inputs[0]: out} if single else _mirrored(inputs, out, config.format)
    if single and config.format and _suffix(config.format) != out.suffix.lower():
        raise RunError(f"--format {config.format} contradicts --out {out}")
    protected = files_read(list(targets))
    for target in targets.values():
        check_target(target, protected)
    overwrite = config.writing.overwrite
    report = None if config.report is None else Report(config.report, overwrite=overwrite)
    run = load(
        config.run, checkpoint=config.checkpoint, device=config.device, plugins=config.plugins
    )
    labeller = Labeller(run, config.reading, config.votes, config.batch_points)
    outcome = Outcome()
    if not (single or overwrite):
        outcome.skipped = {source: target for source, target in targets.items() if target.exists()}
    if outcome.skipped:
        logger.info(f"Skipping {len(outcome.skipped):,} file(s) already in {out}; see --overwrite.")
    left = [source for source in targets if source not in outcome.skipped]
    if report and not left:
        raise RunError(
            "every file is labelled already, so --report would show nothing: add --overwrite"
        )
    reporting = PredictionReport(report, run, watch) if report else None
    adjacent = neighbours(list(targets) if left else [], labeller.margin())
    remove_leftovers(targets[source] for source in left)
    with _stopping_cleanly() as stopped:
        for number, source in enumerate(left, 1):
            target = targets[source]
            try:
                with memory_advice(f"lower --batch-points (now {labeller.batch_points})"):
                    count = label_file(
                        labeller,
                        source,
                        target,
                        config.writing,
                        adjacent[source],
                        reporting or watch,
                    )
            except (DataError, RunError, OSError) as error:
                if stopped.is_set():
                    raise KeyboardInterrupt from error
                if single:
                    raise
                outcome.failed[source] = " ".join(str(error).split())
                logger.error(f"[{number}/{len(left)}] failed: {outcome.failed[source]}")
            else:
                outcome.written[source] = target
                logger.info(f"[{number}/{len(left)}] {target}: {count:,} points")
    if reporting and outcome.written:
        reporting.write(config, outcome)
        logger.info(f"Report: {config.report}")
    return outcome


def _mirrored(inputs: list[Path], out: Path, suffix: str | None) -> dict[Path, Path]:
    """Each cloud's place under `out`. Several folders each keep their own name there."""
    if out.is_file() or (out.suffix.lower() in SUFFIXES and not out.is_dir()):
        raise RunError(f"several files need a folder for --out, not {out}; see --format")
    targets: dict[Path, Path] = {}
    several = sum(path.is_dir() for path in inputs) > 1
    for given in inputs:
        if not given.is_dir():
            targets.setdefault(given, out / given.name)
            continue
        # Earlier outputs within the input folder are no inputs.
        inside = given.resolve() in out.resolve().parents
        base = out / given.resolve().name if several else out
        for path in cloud_files(given):
            if not (inside and out.resolve() in path.parent.resolve().joinpath(path.name).parents):
                targets.setdefault(path, base / path.relative_to(given))
    if not targets:
        raise RunError(f"there are no point clouds in {', '.join(map(str, inputs))}")
    targets = {source: _renamed(target, suffix) for source, target in targets.items()}
    taken = Counter(str(target).lower() for target in targets.values())
    if clashing := [source for source, target in targets.items() if taken[str(target).lower()] > 1]:
        target = targets[clashing[0]]
        rivals = [str(s) for s in clashing if str(targets[s]).lower() == str(target).lower()]
        raise RunError(f"{' and '.join(rivals)} would share {target}: label them separately")
    return targets


def _renamed(target: Path, suffix: str | None) -> Path:
    """COPC comes out as plain LAZ, which its name must not deny."""
    if target.stem.lower().endswith(".copc"):
        target = target.with_name(f"{target.stem[:-5]}_copc{target.suffix}")
    return target if suffix is None else target.with_suffix(_suffix(suffix))


def _suffix(name: str) -> str:
    suffix = f".{name.lower().removeprefix('.')}"
    if suffix not in SUFFIXES:
        raise unknown_name("format", name, (known[1:] for known in SUFFIXES))
    return suffix


@contextmanager
def _stopping_cleanly() -> Iterator[threading.Event]:
    """Treat SIGTERM as Ctrl-C, so that the file in hand is removed. Yields whether either came,
    since a native library may report the interruption as an error of its own."""
    stopped = threading.Event()

    def stop(number: int, frame: object) -> None:
        stopped.set()
        raise KeyboardInterrupt

    in_main = threading.current_thread() is threading.main_thread()
    before = {n: signal.signal(n, stop) for n in (signal.SIGINT, signal.SIGTERM) if in_main}
    try:
        yield stopped
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
