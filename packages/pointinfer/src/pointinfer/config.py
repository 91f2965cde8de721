"""The options of an evaluation. Nothing here imports torch."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pointinfer.options import ReadOptions

Protocol = Literal["every-point", "sampled"]
Checkpoint = Literal["last", "best"]


@dataclass(frozen=True)
class EvaluateConfig:
    """Which runs to score, on what and how. None means each run's own choice."""

    runs: tuple[Path, ...]

    data: Path | None = None
    """A benchmark's folder, or any labelled file or folder. By default each run's own data."""

    split: str | None = None
    """train, val or test. By default test, or val where there is no test split."""

    votes: int | None = None
    """Passes whose logits are summed. By default 1, and 8 for a run of the paper's recipe."""

    protocol: Protocol | None = None
    """every-point, or the paper's sampled protocol for rooms. By default every-point, except for
    ScanNet runs of the paper's recipe."""

    checkpoint: Checkpoint | None = None
    """By default the best on the validation split, where the recipe selects one, else the last."""

    device: str | None = None
    """cpu, cuda, cuda:1... By default CUDA if present, else the CPU."""

    batch_points: int | None = None
    """The most points in one forward pass: by default 32,768, or more for lpn_next on a GPU. It
    changes memory and speed only."""

    json: Path | None = None
    """Also write the scores to this file: an object for one run, a list for several."""

    report: Path | None = None
    """Also write this .html file: an offline page with a 3-D view, scores and training curves."""

    overwrite: bool = False
    """Replace the report if it exists."""

    reading: ReadOptions = field(default_factory=ReadOptions)
    plugins: tuple[str, ...] = ()
