"""Evaluating runs: choosing the data, the split and the protocol, and saying which they were."""

import logging
import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, get_args

from pointdata.datasets import DataOptions, Dataset, open_dataset
from pointdata.datasets.kinds import KINDS, recognise
from pointdata.datasets.scans.dataset import Scans
from pointdata.datasets.scans.scan import cloud_files
from pointinfer import paper
from pointinfer.config import EvaluateConfig, Protocol
from pointinfer.errors import RunError, memory_advice, unknown_name
from pointinfer.execution import batch_limit
from pointinfer.file_scoring import score_files
from pointinfer.labelling import Labeller
from pointinfer.options import ReadOptions
from pointinfer.preview import Watcher
from pointinfer.report import Report
from pointinfer.run import Run, load
from pointinfer.scores import Scores
from pointinfer.scoring import score_samples
from pointinfer.spec import SPEC_FILE, write_json
from pointinfer.tables import comparison_table, scores_table

Data = Dataset | str | os.PathLike[str]

SPLITS = ("train", "val", "test")

logger = logging.getLogger(__name__)


def evaluate(
    run: Run | str | os.PathLike[str],
    data: Data | None = None,
    *,
    split: str | None = None,
    votes: int | None = None,
    protocol: str | None = None,
    batch_points: int | None = None,
    shared: bool = False,
    watch: Watcher | None = None,
    **reading: Any,
) -> Scores:
    """Score a run, or its folder, on `data`: by default the data it was trained on.

    `split` defaults to test, or val where there is none. `votes` and `protocol` default to the
    run's own. With `shared`, the processes of torch's default group divide the samples.

    Any labelled file or folder is scored whole, as `reading` (fields of `ReadOptions`) says, and
    what the run was trained on is kept apart in `Scores.seen`. `watch` is shown the scored points.
    """
    run = run if isinstance(run, Run) else load(run)
    spec = run.spec
    votes = spec.evaluation.votes if votes is None else votes
    protocol = protocol or spec.evaluation.protocol
    if protocol not in get_args(Protocol):
        raise unknown_name("protocol", protocol, get_args(Protocol))
    if split not in (None, *SPLITS):
        raise unknown_name("split", str(split), SPLITS)
    batch_points = batch_limit(batch_points, run.model)
    if min(votes, batch_points) < 1:
        raise RunError("--votes and --batch-points must be at least 1")
    options = ReadOptions(**reading)
    if _holds_scans(run, data):
        return _evaluate_files(Labeller(run, options, votes, batch_points), data, split, watch)
    dataset = data if isinstance(data, Dataset) else _open(run, data)
    _check_schema(run, dataset)
    path = spec.data.path if data is None else None if data is dataset else str(data)
    own = _is_own(run, dataset, path)
    split, names = _choose_samples(run, dataset, split, own=own)
    scores = score_samples(
        run.inference,
        spec,
        dataset,
        names,
        votes=votes,
        protocol=protocol,
        batch_points=batch_points,
        shared=shared,
        watch=watch,
    )
    return _described(
        scores,
        run,
        name=protocol,
        dataset=dataset.kind,
        data=spec.data.path if own and path is None else path,
        synthetic=dataset.schema.synthetic,
        split=split,
        samples=len(names),
        also_trained_on=len(set(names) & set(spec.data.trained())),
        votes=votes,
    )


def _described(scores: Scores, run: Run, **scored: Any) -> Scores:
    """`scores` with their protocol: the run's part of it, and what was `scored`."""
    spec, categories = run.spec, list(run.spec.schema.categories)
    described = {
        "run": str(run.folder),
        "model": spec.model.name,
        "recipe": spec.training.recipe,
        "checkpoint": run.checkpoint,
        "step": run.step,
        "epochs": run.step / spec.training.steps_per_epoch,
        "finished": run.finished,
        "category": categories[0] if len(categories) == 1 else None,
        **scored,
        "points": sum(map(sum, scores.confusion)),
        "normals": "nx" in spec.schema.feature_names,
        "features": list(spec.schema.feature_names),
    }
    return replace(scores, protocol={**described, "departures": paper.departures(spec, described)})


def _evaluate_files(
    labeller: Labeller, data: Data | None, split: str | None, watch: Watcher | None
) -> Scores:
    """All of any labelled files or, with a split or no data, the run's own samples among them."""
    run, own = labeller.run, labeller.run.spec.data
    if isinstance(data, Dataset) and not isinstance(data, Scans):
        raise RunError(f"{run.folder} was trained on scans: give the path of the files to score")
    root = data.root if isinstance(data, Scans) else Path(data or _own_path(run)).expanduser()
    split = split or ("val" if data is None else None)
    only, paths = None, cloud_files(root)
    if split is not None:
        if split not in own.splits or not own.provenance:
            raise RunError(
                f"the data of {run.folder} has no {split} split of files ({own.split_origin}): "
                "give labelled files with --data, and no --split"
            )
        only = own.splits[split]
        named = list(dict.fromkeys(root / own.provenance[name]["file"] for name in only))
        paths = paths if root.is_file() or not all(path.exists() for path in named) else named
        labeller.reading = replace(labeller.reading, allow_mismatch=True)
    scored = {
        seen: _described(
            share.scores,
            run,
            name="every-point",
            dataset=Scans.kind,
            data=str(root),
            synthetic=False,
            split=split,
            samples=share.files,
            also_trained_on=share.files * seen,
            seen=seen,
            votes=labeller.votes,
        )
        for seen, share in score_files(labeller, paths, only, watch).items()
    }
    return replace(scored.get(False) or scored[True], seen=scored.get(True))


def _holds_scans(run: Run, data: Data | None) -> bool:
    """Whether `data` is scored file by file, as plain files and all data of a run on scans are."""
    if run.spec.data.kind == Scans.kind or isinstance(data, Scans):
        return True
    if data is None or isinstance(data, Dataset):
        return False
    root, kind = Path(data).expanduser().absolute(), KINDS.get(run.spec.data.kind)
    return not (kind and kind.recognises(root)) and recognise(root) == Scans.kind


def evaluate_runs(config: EvaluateConfig) -> list[Scores]:
    """Score each run and print its table or, for several, a comparison with the paper."""
    target = None if config.json is None else config.json.expanduser()
    if target is not None and (target.is_dir() or target.name == SPEC_FILE):
        raise RunError(f"--json needs a file of its own, not {target}")
    report = None if config.report is None else Report(config.report, overwrite=config.overwrite)
    if report and target and report.path.resolve() == target.resolve():
        raise RunError(f"--json and --report cannot share {target}")
    # Loaded first, so that a bad folder is refused before any is scored.
    runs = [
        load(folder, checkpoint=config.checkpoint, device=config.device, plugins=config.plugins)
        for folder in config.runs
    ]
    previews = [Report.preview(run) for run in runs]
    batch_points = max(batch_limit(config.batch_points, run.model) for run in runs)
    with memory_advice(f"lower --batch-points (now {batch_points})"):
        results = [
            evaluate(
                run,
                config.data,
                split=config.split,
                votes=config.votes,
                protocol=config.protocol,
                batch_points=config.batch_points,
                watch=preview if report else None,
                **asdict(config.reading),
            )
            for run, preview in zip(runs, previews, strict=True)
        ]
    print(scores_table(results[0]) if len(results) == 1 else comparison_table(results))
    if target is not None:
        records = [scores.to_dict() for scores in results]
        write_json(target, records[0] if len(records) == 1 else records)
    if report:
        for entry in zip(runs, previews, results, strict=True):
            report.add(*entry)
        logger.info(f"Report: {report.write()}")
    return results


def _own_path(run: Run) -> str:
    path = run.spec.data.path
    if path is None or not Path(path).exists():
        raise RunError(f"{run.folder} was trained on {path}, which is not there: pass --data")
    return path


def _open(run: Run, path: str | os.PathLike[str] | None) -> Dataset:
    data = run.spec.data
    if path is None and data.path is not None:
        path = _own_path(run)
    # Other data may hold normals that this run never saw.
    options = replace(DataOptions(**data.options), normals="nx" in run.spec.schema.feature_names)
    return open_dataset(path, options, data.seed)


def _check_schema(run: Run, dataset: Dataset) -> None:
    ours, theirs = run.spec.schema, dataset.schema
    if (ours.class_names, ours.categories) != (theirs.class_names, theirs.categories):
        raise RunError(
            f"{run.folder} predicts the {len(ours.class_names)} classes of {run.spec.data.kind}, "
            f"and this {dataset.kind} data has {len(theirs.class_names)} other classes"
        )
    if ours.feature_names != theirs.feature_names:
        needed, found = (", ".join(s.feature_names) or "none" for s in (ours, theirs))
        raise RunError(f"{run.folder} reads the features {needed}, and this data has {found}")


def _is_own(run: Run, dataset: Dataset, path: str | None) -> bool:
    """Whether this is the data the run was trained on, though it may have moved or been edited."""
    data = run.spec.data
    if dataset.fingerprint() == data.fingerprint:
        return True
    if path is None or str(Path(path).expanduser().resolve()) != data.path:
        return False
    logger.warning(f"Since {run.folder} was trained, in {path}, {data.change_in(dataset)}.")
    return True


def _choose_samples(
    run: Run, dataset: Dataset, split: str | None, *, own: bool
) -> tuple[str, list[str]]:
    """The run's own data keeps its recorded split, for a new one could hold out trained samples."""
    data = run.spec.data
    splits = data.splits if own else dataset.splits
    split = split or ("val" if "val" in splits and "test" not in splits else "test")
    if not own:
        return split, dataset.split(split)
    if split not in splits:
        raise RunError(f"the data of {run.folder} has no {split} split: {data.split_origin}")
    names = data.held_out(split) if split == "val" else splits[split]
    if not names:
        raise RunError(f"{run.folder} was trained on the whole val split: score --split test")
    if lost := set(names).difference(*dataset.splits.values()):
        raise RunError(
            f"the data has lost {len(lost):,} of its {split} samples, such as {min(lost)}"
        )
    return split, names
