"""The options of a training. Nothing here imports torch."""

import math
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, get_args

from pointdata.datasets import DataOptions
from pointinfer.config import Checkpoint
from pointinfer.errors import RunError, unknown_name

RecipeName = Literal["modern", "paper"]
Optimizer = Literal["muon", "adamw", "adam", "amsgrad"]
TrainOn = Literal["train", "train+val"]
Precision = Literal["auto", "float32", "bfloat16"]

BUDGETS = ("epochs", "steps", "minutes")

_CHOICES = {
    "recipe": RecipeName,
    "optimizer": Optimizer,
    "train_on": TrainOn,
    "checkpoint": Checkpoint,
    "precision": Precision,
}
_POSITIVE = (*BUDGETS, "batch_size", "learning_rate", "votes", "accumulate")
_NOT_NEGATIVE = ("seed", "weight_decay", "workers", "checkpoint_minutes")
_FRACTIONS = ("warmup", "smoothing")


def model_fields(options: dict[str, Any]) -> dict[str, Any]:
    """A network's fields from `model_options`. YAML spells None as null; people write none."""
    return {name: None if value in ("none", "None") else value for name, value in options.items()}


@dataclass(frozen=True)
class TrainConfig:
    """What to train, on what and how. None leaves the choice to the recipe or the resumed run."""

    data: Path | str | None = None
    """A folder of labelled scans, one such file, or a benchmark's folder. By default, synthetic
    demo shapes."""

    model: str | None = None
    """The network: lpn_next by default. pointnets.list_models() names them all."""

    model_options: dict[str, Any] = field(default_factory=dict)
    """Config fields of the network, as in --model-options.dropout 0.1."""

    recipe: RecipeName | None = None
    """modern by default. paper is the paper's training and evaluation for this network and data."""

    epochs: int | None = None
    """Passes over the training data."""

    minutes: float | None = None
    """Instead of epochs: as many steps as fit in this much training time. A few small scenes
    may take less, since more would overfit them."""

    steps: int | None = None
    """Instead of epochs: optimiser steps."""

    batch_size: int | None = None
    """Clouds in one optimiser step, over all devices together."""

    seed: int | None = None
    """Decides the first weights, the order of the data, augmentation and dropout. 0 by default."""

    out: Path | str | None = None
    """The run folder. By default a new one under runs/."""

    init: Path | str | None = None
    """Start from this run's network and weights. The classes and inputs may differ."""

    resume: bool = False
    """Continue the run in --out from its last checkpoint."""

    overwrite: bool = False
    """Replace the run in --out."""

    device: str | None = None
    """cpu, cuda, cuda:1... By default CUDA if present, else the CPU."""

    optimizer: Optimizer | None = None
    """muon and adamw decay weights directly; adam and amsgrad add the decay to the gradient."""

    learning_rate: float | None = None
    """The peak learning rate."""

    weight_decay: float | None = None
    """Strength of the weight decay."""

    warmup: float | None = None
    """The share of the steps over which the learning rate rises to its peak."""

    smoothing: float | None = None
    """Label smoothing."""

    part_loss: bool | None = None
    """For shapes with categories: let only a shape's own parts compete, and add a loss on their
    IoU. The modern recipe does on ShapeNet-Part."""

    augment: bool | None = None
    """Apply the recipe's augmentation."""

    simulate: bool | None = None
    """Also train on simulated airborne tiles. By default, if --minutes leaves time that a few real
    tiles cannot use."""

    train_on: TrainOn | None = None
    """The splits to train on. train+val leaves nothing to validate on."""

    checkpoint: Checkpoint | None = None
    """The weights that the run uses by default: the last, or the best on the validation split."""

    votes: int | None = None
    """Passes that the run's evaluations sum by default."""

    accumulate: int | None = None
    """Run each device's share of a batch in this many passes, to save memory."""

    sync_norm: bool | None = None
    """Take batch-norm statistics over all devices."""

    precision: Precision | None = None
    """auto, the default, is bfloat16 on CUDA devices that support it and float32 elsewhere."""

    workers: int | None = None
    """Processes that prepare batches. By default none on the CPU. Other devices hold a set of
    shapes under 1 GiB themselves, and use up to 4 for other data."""

    checkpoint_minutes: float = 3.0
    """The longest time between checkpoints."""

    data_options: dict[str, Any] = field(default_factory=dict)
    """Fields of pointdata.datasets.DataOptions."""

    plugins: tuple[str, ...] = ()
    """Files or modules to import first, which register blocks or networks."""

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in (None, *get_args(choices)):
                raise unknown_name(name, str(value), get_args(choices))
        self._require(_POSITIVE, "above 0", math.ulp(0), math.inf)
        self._require(_NOT_NEGATIVE, "0 or more", 0, math.inf)
        self._require(_FRACTIONS, "at least 0 and below 1", 0, 1)
        if sum(getattr(self, name) is not None for name in BUDGETS) > 1:
            raise RunError("give only one of --epochs, --steps and --minutes")
        if self.resume and self.overwrite:
            raise RunError("give only one of --resume and --overwrite")
        if (self.resume or self.overwrite) and self.out is None:
            raise RunError("--resume and --overwrite need --out, the run's folder")
        known = [option.name for option in fields(DataOptions)]
        for name in self.data_options.keys() - known:
            raise unknown_name("data option", name, known)
        DataOptions(**self.data_options)

    def _require(self, names: tuple[str, ...], what: str, low: float, high: float) -> None:
        for name in names:
            if (value := getattr(self, name)) is not None and not low <= value < high:
                raise RunError(f"--{name.replace('_', '-')} must be {what}, not {value}")
