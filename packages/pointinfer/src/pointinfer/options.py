"""How users' files are read and written, and the options of a prediction. No torch is imported."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from pointdata.datasets.options import Code1, check_choice, check_length

BATCH_POINTS = 32_768


@dataclass(frozen=True)
class ReadOptions:
    """What a file cannot say for itself. None leaves it to the file, then to the run."""

    category: str | None = None
    """For a run on shapes of several categories: the category of these, such as Chair."""

    label_field: str | None = None
    """The field for labels. By default classification, label, class or the like."""

    columns: str | None = None
    """The columns of files without a header, as in x,y,z,intensity."""

    code_1: Code1 | None = None
    """What LAS's code 1 means in files that have other classes too."""

    unit: float | None = None
    """Metres in one unit of the coordinates, such as 0.001. By default from the CRS."""

    allow_mismatch: bool = False
    """Label files that lack an input, or whose density or ranges are far from the run's."""

    def __post_init__(self) -> None:
        check_length("unit", self.unit)
        if self.code_1 is not None:
            check_choice("code_1", self.code_1, Code1)


@dataclass(frozen=True)
class WriteOptions:
    """What a labelled file holds, and what it may replace."""

    overwrite: bool = False
    """Replace outputs that exist. An input is never replaced."""

    keep_labels: bool = False
    """Keep the labels that the input has, and fill in only its unlabelled points."""

    confidence: bool = False
    """Add the field confidence: the probability of each predicted label."""

    allow_loss: bool = False
    """Write even if the output format cannot hold a field or the coordinates' precision."""


@dataclass(frozen=True)
class PredictConfig:
    """Which files to label, with which run, and where to."""

    run: Path
    inputs: tuple[Path, ...]

    out: Path
    """The labelled file or, for several inputs or a folder, the folder that mirrors them."""

    format: str | None = None
    """The suffix of the files in an output folder, such as laz. By default each input's own."""

    votes: int = 1
    """Passes whose logits are averaged."""

    checkpoint: str | None = None
    """last or best. By default the run's own choice."""

    device: str | None = None
    """cpu, cuda, cuda:1... By default CUDA if present, else the CPU."""

    batch_points: int | None = None
    """The most points in one forward pass: by default 32,768, or more for lpn_next on a GPU. It
    changes memory and speed only."""

    report: Path | None = None
    """Also write this .html file: an offline page with a 3-D view, any scores and the training."""

    reading: ReadOptions = field(default_factory=ReadOptions)
    writing: WriteOptions = field(default_factory=WriteOptions)
    plugins: tuple[str, ...] = ()


def extract[T](kind: type[T], options: dict[str, Any]) -> T:
    """The dataclass `kind`, made of the `options` that are its fields, which are removed."""
    names = [option.name for option in fields(kind)]  # type: ignore[arg-type]
    return kind(**{name: options.pop(name) for name in names if name in options})
