"""Loading a run folder."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, overload

import numpy as np
import torch
from torch import nn

import pointnets
from pointinfer import adjacency
from pointinfer.devices import pick_device
from pointinfer.errors import RunError, unknown_name
from pointinfer.execution import Inference
from pointinfer.labelling import Labeller
from pointinfer.options import ReadOptions, WriteOptions, extract
from pointinfer.output import Points, check_target, files_read, label_file, label_points
from pointinfer.plugins import Plugins, import_plugins
from pointinfer.preview import Watcher
from pointinfer.spec import SPEC_FILE, ModelSpec, RunSpec
from pointinfer.tensorfile import read_tensors

WEIGHT_FILES = {"last": "last.safetensors", "best": "best.safetensors"}


@dataclass(frozen=True)
class Run:
    """A trained network with all that is needed to use it."""

    folder: Path
    spec: RunSpec
    model: nn.Module  # in eval mode, on `device`
    device: torch.device
    checkpoint: str  # "last" or "best"
    step: int  # training steps behind these weights
    finished: bool  # whether training has reached its last step

    @cached_property
    def inference(self) -> Inference:
        """`model` as the commands run it, in the run's precision and with its CUDA graphs."""
        return Inference(self.model, self.spec.training.settings["precision"])

    @overload
    def predict(
        self, cloud: Points, *, confidence: Literal[False] = False, **options: Any
    ) -> np.ndarray: ...

    @overload
    def predict(
        self, cloud: Points, *, confidence: Literal[True], **options: Any
    ) -> tuple[np.ndarray, np.ndarray]: ...

    def predict(self, cloud: Points, *, confidence: bool = False, **options: Any) -> Any:
        """(N,) int64 class codes, in the training data's own numbering; -1 for a NaN row.

        Args:
            cloud: A `PointCloud`, a file, or (N, 3) positions.
            confidence: Also return each label's probability, (N,) float32.
            options: `votes`, `batch_points` and the fields of `ReadOptions`, such as `category`.
        """
        codes, probabilities = label_points(self._labeller(**options), cloud)
        return (codes, probabilities) if confidence else codes

    def predict_file(
        self,
        source: str | os.PathLike[str],
        target: str | os.PathLike[str],
        *,
        neighbours: Sequence[str | os.PathLike[str]] = (),
        watch: Watcher | None = None,
        **options: Any,
    ) -> Path:
        """Write `source` with its labels to `target`, which is returned. LAS and LAZ stream.

        Args:
            neighbours: Other files. Those that adjoin `source` in its CRS give it context.
            watch: Is shown the labelled points, as a `Preview` is.
            options: Those of `predict`, and the fields of `WriteOptions`, such as `overwrite`.
        """
        writing = extract(WriteOptions, options)
        labeller = self._labeller(**options)
        source, target, *others = (Path(p).expanduser() for p in (source, target, *neighbours))
        paths = list(dict.fromkeys([source, *others]))
        check_target(target, files_read(paths))
        adjacent = adjacency.neighbours(paths, labeller.margin())[source]
        label_file(labeller, source, target, writing, adjacent, watch)
        return target

    def _labeller(
        self, votes: int = 1, batch_points: int | None = None, **reading: Any
    ) -> Labeller:
        return Labeller(self, ReadOptions(**reading), votes, batch_points)


def load(
    folder: str | os.PathLike[str],
    *,
    checkpoint: str | None = None,
    device: str | torch.device | None = None,
    plugins: Plugins = (),
) -> Run:
    """Load a run folder. No code is unpickled, and only `plugins` are imported.

    `checkpoint` is "last" or "best". The default is the best on the run's validation split where
    its recipe selects one, else the last.
    """
    folder = Path(folder).expanduser()
    spec = RunSpec.read(folder)
    device = pick_device(device)
    import_plugins(plugins)
    model = rebuild_model(spec)
    chosen = checkpoint or spec.evaluation.checkpoint
    if chosen not in WEIGHT_FILES:
        raise unknown_name("checkpoint", chosen, WEIGHT_FILES)
    if checkpoint is None and not (folder / WEIGHT_FILES[chosen]).exists():
        chosen = "last"  # stopped before its first validation
    path = folder / WEIGHT_FILES[chosen]
    if not path.is_file():
        cause = "never validated" if chosen == "best" else "has not reached its first checkpoint"
        raise RunError(f"{path} is missing: it was removed, or the run {cause}")
    weights, note = read_tensors(path)
    load_weights(model, weights, path)
    return Run(
        folder, spec, model.to(device).eval(), device, chosen, note["step"], note["finished"]
    )


def build_model(spec: ModelSpec) -> nn.Module:
    """A freshly initialised network."""
    try:
        return pointnets.create_model(
            spec.name,
            num_classes=spec.num_classes,
            in_channels=spec.in_channels,
            num_categories=spec.num_categories,
            **spec.fields,
        )
    except (ValueError, TypeError) as error:
        raise RunError(str(error)) from error


def rebuild_model(spec: RunSpec) -> nn.Module:
    """The network of a stored run, freshly initialised. A failure names the run's plugins."""
    try:
        return build_model(spec.model)
    except RunError as error:
        if not spec.plugins:
            raise
        flags = " ".join(f"--plugin {name}" for name in spec.plugins)
        raise RunError(
            f"this run needs its plugin, which is never imported unasked: pass {flags} ({error})"
        ) from error


def load_weights(model: nn.Module, weights: dict[str, torch.Tensor], source: Path) -> None:
    """Put `weights`, read from `source`, into `model`."""
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        detail = str(error).splitlines()[1].strip()[:200]
        raise RunError(f"{source} does not fit the network in {SPEC_FILE}: {detail}") from error
