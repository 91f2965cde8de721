"""The numbers of both recipes. Nothing here imports torch."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any

from pointinfer.config import Checkpoint, Protocol
from pointtrain.config import BUDGETS, Optimizer, Precision, RecipeName, TrainConfig, TrainOn

DEFAULT_MODEL = "lpn_next"
DEFAULT_RECIPE: RecipeName = "modern"


@dataclass(frozen=True)
class Settings:
    """Everything that decides a run's steps. The defaults are the modern recipe."""

    # Exactly one budget is set.
    epochs: int | None = 50
    steps: int | None = None
    minutes: float | None = None

    batch_size: int = 16
    optimizer: Optimizer = "muon"
    learning_rate: float = 0.01
    weight_decay: float = 0.05
    epsilon: float = 1e-8
    warmup: float = 0.05
    smoothing: float = 0.1
    part_loss: bool = False
    dropout: float | None = 0.0  # for networks that have the field; None keeps their own
    augment: bool = True
    simulate: bool = False  # whether simulated tiles take a share of the crops
    opening: int = 0  # first steps, which see simulated tiles alone
    jitter: float = 0.0  # beyond the recipe's augmentation
    train_unscored: bool = True  # whether classes such as "unannotated" enter the loss

    # With a decay, the rate falls in stairs by that factor. Without, it follows a cosine to 0.
    decay: float | None = None
    decay_period: int = 20
    norm_momentum: float | None = None  # None keeps the network's own
    norm_period: int = 20  # the momentum halves this often, down to 0.01
    period_unit: str = "epochs"  # or "samples"
    min_learning_rate: float = 0.0

    train_on: TrainOn = "train"
    checkpoint: Checkpoint = "best"
    votes: int = 1
    protocol: Protocol = "every-point"

    accumulate: int = 1
    sync_norm: bool = False
    precision: Precision = "auto"


MODERN = Settings()
DEMO = replace(MODERN, epochs=5, batch_size=8)
SHAPENET = replace(MODERN, part_loss=True)
# A scan's validation area is small, so the end of the schedule is a steadier choice than its best.
SCANS = replace(MODERN, batch_size=4, smoothing=0.05, checkpoint="last")
# For an upright network that starts afresh. These would soon erase the weights of --init.
UPRIGHT: dict[str, Any] = {"learning_rate": 0.02, "weight_decay": 0.3}

# The paper's own training, for PointNet++ and the networks derived from it. Built-in networks
# have the paper's dropout by default.
PAPER = Settings(
    epochs=201,
    batch_size=8,
    optimizer="adam",
    learning_rate=1e-3,
    weight_decay=5e-4,
    warmup=0.0,
    smoothing=0.0,
    dropout=None,
    decay=0.7,
    min_learning_rate=1e-5,
    norm_momentum=0.5,
    checkpoint="last",
    votes=8,
    precision="float32",
)

# For other networks the paper keeps their authors' settings, with its own weight decay.
_BY_SAMPLES = replace(PAPER, period_unit="samples", decay=0.5)
_DGCNN = replace(
    _BY_SAMPLES, batch_size=32, learning_rate=3e-3, decay_period=675_240, norm_period=1_350_480
)
_SPIDERCNN = replace(
    _BY_SAMPLES, batch_size=16, decay_period=337_620, norm_period=337_620, jitter=0.01
)
_POINTCNN = replace(
    _BY_SAMPLES,
    epochs=1024,
    batch_size=16,
    learning_rate=5e-3,
    epsilon=1e-3,
    decay=0.9,
    decay_period=320_000,
    norm_momentum=0.01,
    jitter=0.001,
)
_DEEPGCN = replace(
    PAPER, epochs=100, batch_size=16, decay=0.5, min_learning_rate=0.0, norm_momentum=None
)
_FAMILIES = {
    "dgcnn": _DGCNN,
    "spidercnn": _SPIDERCNN,
    "pointcnn": _POINTCNN,
    "deepgcn_dense": _DEEPGCN,
    "deepgcn_sparse": _DEEPGCN,
}
# Where a network's authors give no settings for a data set, its ShapeNet-Part settings apply, at
# the paper's batch size.
_FAMILY_ON_DATA: dict[tuple[str, str], dict[str, Any]] = {
    ("dgcnn", "s3dis"): {
        "epochs": 101,
        "batch_size": 24,
        "learning_rate": 1e-3,
        "decay_period": 600_000,
        "norm_period": 600_000,
    },
    ("dgcnn", "scannet"): {"batch_size": 8},
    ("dgcnn", "partnet"): {"batch_size": 8},
    ("spidercnn", "scannet"): {"batch_size": 8},
    ("spidercnn", "partnet"): {"batch_size": 8},
    ("pointcnn", "scannet"): {
        "epsilon": 1e-5,
        "decay": 0.8,
        "decay_period": 80_000,
        "min_learning_rate": 1e-6,
        "jitter": 0.0,
        "train_unscored": False,
    },
    ("pointcnn", "partnet"): {"epochs": 250, "batch_size": 4, "decay_period": 80_000},
}
_ON_DATA: dict[str, dict[str, Any]] = {
    "shapenet": {"train_on": "train+val"},
    "scannet": {"protocol": "sampled"},
}

_UPRIGHT_MODELS = ("lpn_next", "lpn_next_small", "lpn_next_large")
_HEIGHT_FIELD = "height_feature"

# Fields of DataOptions. Each kind of data takes those that concern it.
DATA_OPTIONS: dict[RecipeName, dict[str, Any]] = {
    "modern": {},
    "paper": {"resample": "farthest", "crops": "paper"},
}


def recipe_settings(recipe: RecipeName, model: str, kind: str) -> Settings:
    """The recipe's settings for a network on a kind of data set."""
    if recipe == "modern":
        return {"demo": DEMO, "shapenet": SHAPENET, "scans": SCANS}.get(kind, MODERN)
    family = model.removeprefix("lean_")
    changes = {**_ON_DATA.get(kind, {}), **_FAMILY_ON_DATA.get((family, kind), {})}
    return replace(_FAMILIES.get(family, PAPER), **changes)


def recipe_fields(recipe: RecipeName, model: str, kind: str) -> dict[str, Any]:
    """The config fields that the recipe gives a network on a kind of data set."""
    if kind in ("scannet", "s3dis") and model.removeprefix("lean_") in ("dgcnn", "pointcnn"):
        return {"variant": "scene"}
    if model not in ("lpn", "deep_lpn"):
        return {}
    if recipe == "modern":
        return {"offset_scale": 4.0}
    return {"strided": True} if kind == "partnet" else {}


def scene_fields(recipe: RecipeName, model: str, features: tuple[str, ...]) -> dict[str, Any]:
    """The config fields that the recipe gives a network on users' scenes with these features."""
    if recipe != "modern" or model not in _UPRIGHT_MODELS:
        return {}
    height = features.index("log_height") if "log_height" in features else None
    return {"upright": True, _HEIGHT_FIELD: height}


def useful_steps(crops: float, batch_size: int) -> int:
    """The steps after which an upright network starts to learn by heart scenes that fill `crops`.

    About 80 passes suit 20 crops. Passes grow with the data, so this binds only when it is small.
    """
    return math.ceil(max(1200, 4 * crops**2) / batch_size)


def apart_from_data(fields: dict[str, Any]) -> dict[str, Any]:
    """The config fields that hold whatever the data."""
    return {name: value for name, value in fields.items() if name != _HEIGHT_FIELD}


def overrides(config: TrainConfig) -> dict[str, Any]:
    """The settings that `config` gives. Its budget displaces the other two."""
    given = {field.name: getattr(config, field.name, None) for field in fields(Settings)}
    given = {name: value for name, value in given.items() if value is not None}
    return {**dict.fromkeys(BUDGETS), **given} if given.keys() & BUDGETS else given
