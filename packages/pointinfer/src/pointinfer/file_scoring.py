"""Scoring a run on labelled files, point by point, with what it was trained on kept apart."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pointdata.datasets import ScanFraming
from pointdata.datasets.scans.lattice import STEPS_PER_CELL
from pointinfer.adjacency import neighbours
from pointinfer.errors import RunError
from pointinfer.labelling import Labeller
from pointinfer.preview import Shown, Watcher
from pointinfer.provenance import Provenance
from pointinfer.scores import Scores
from pointinfer.scoring import Tally

logger = logging.getLogger(__name__)


@dataclass
class Share:
    """The scores of some of the data, and how many files they come from."""

    scores: Scores
    files: int


def known_samples(labeller: Labeller) -> tuple[Provenance, set[str]]:
    """The samples that the run can recognise in files, and the names of those it trained on."""
    spec, framing = labeller.run.spec, labeller.framing
    step = (
        framing.grid / STEPS_PER_CELL / (framing.unit or 1)
        if isinstance(framing, ScanFraming)
        else 0
    )
    known = Provenance(spec.data.provenance, step)
    # Samples in no split come from a run that this one started from.
    trained = known.samples.keys() - set().union(*spec.data.splits.values())
    trained |= set(spec.data.trained())
    return known, trained


def score_files(
    labeller: Labeller, paths: Sequence[Path], only: Sequence[str] | None, watch: Watcher | None
) -> dict[bool, Share]:
    """The scores of `paths`, by whether the run was trained on the points. `only` narrows them to
    these of the run's own samples."""
    spec = labeller.run.spec
    known, trained = known_samples(labeller)
    tallies = {seen: Tally(spec.schema) for seen in (False, True)}
    files: dict[bool, set[Path]] = {False: set(), True: set()}
    foreign: Counter[int] = Counter()
    adjacent = neighbours(paths, labeller.margin())
    for path in paths:
        opened = labeller.open(path, labels=True)
        unlabelled = labeller.unlabelled(opened)
        counts = {code: count for code, count in opened.survey.codes if code not in unlabelled}
        if not counts:
            logger.warning(f"{path} has no labels, so it is not scored.")
            continue
        scorable = (-1, *spec.schema.class_codes)
        foreign.update(
            {c: n for c, n in counts.items() if labeller.rules.class_code(c) not in scorable}
        )
        own = known.samples_in(opened)
        for chunk, predicted, _ in labeller.label(opened, adjacent[path]):
            truth = labeller.truth(opened, chunk)
            _require_own_parts(labeller, path, truth)
            chosen = predicted >= 0
            if only is not None:
                chosen &= known.within(own.intersection(only), chunk.pos)
            seen = known.within(own & trained, chunk.pos)
            for side, tally in tallies.items():
                rows = np.flatnonzero(chosen & (seen == side) & (truth >= 0))
                if len(rows):
                    tally.add(predicted[rows], truth[rows], chunk.pos[rows], labeller.category)
                    files[side].add(path)
            if watch is not None:
                watch(str(path), Shown(*(a[chosen] for a in (chunk.pos, predicted, truth, seen))))
    if foreign:
        listed = ", ".join(f"{code} ({count:,} points)" for code, count in sorted(foreign.items()))
        logger.warning(f"Not scored, since the run has no such class: code {listed}.")
    if not any(files.values()):
        raise RunError(
            "there is nothing to score: no point has the label of one of the run's classes. If the "
            "labels are in another field, name it with --label-field"
        )
    return {seen: Share(tallies[seen].scores(), len(files[seen])) for seen in files if files[seen]}


def _require_own_parts(labeller: Labeller, path: Path, truth: np.ndarray) -> None:
    if labeller.category is None:
        return
    schema = labeller.run.spec.schema
    name, parts = list(schema.categories.items())[labeller.category]
    if len(alien := np.setdiff1d(truth, [-1, *parts, *schema.unscored])):
        code, part = schema.class_codes[alien[0]], schema.class_names[alien[0]]
        raise RunError(f"{path} has label {code} ({part}), which is no part of --category {name}")
