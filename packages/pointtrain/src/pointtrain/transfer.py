"""Starting a run from another's weights."""

import logging
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

import pointnets
from pointinfer.errors import RunError
from pointinfer.run import build_model, load
from pointinfer.spec import RunSpec
from pointtrain.config import TrainConfig
from pointtrain.recipes import apart_from_data

logger = logging.getLogger(__name__)


def with_network(config: TrainConfig) -> tuple[TrainConfig, RunSpec | None]:
    """`config` with the network of the run that it starts from, and that run's spec."""
    if config.init is None:
        return config, None
    folder = Path(config.init).expanduser()
    run = load(folder, device="cpu")
    earlier = run.spec
    if config.out is not None and Path(config.out).expanduser().resolve() == folder.resolve():
        raise RunError("--init and --out are the same run: give the new run a folder of its own")
    if config.model not in (None, earlier.model.name):
        raise RunError(f"{folder} is a run of {earlier.model.name}, not of {config.model}")
    # With its defaults spelt out, so that no recipe changes the network under the weights.
    options = {**apart_from_data(pointnets.model_fields(run.model)), **config.model_options}
    return replace(config, model=earlier.model.name, model_options=options), earlier


def inheriting(spec: RunSpec, folder: Path | str, earlier: RunSpec) -> RunSpec:
    """`spec` as a run that starts from `earlier`, and so has also seen what that one has."""
    held = set().union(*earlier.data.splits.values()) - set(earlier.data.trained())
    seen = {f"init/{k}": v for k, v in earlier.data.provenance.items() if k not in held}
    return replace(
        spec,
        training=replace(spec.training, init=str(Path(folder).expanduser().resolve())),
        data=replace(spec.data, provenance={**seen, **spec.data.provenance}),
    )


@torch.no_grad()
def take_weights(model: nn.Module, spec: RunSpec) -> None:
    """Copy every tensor that fits from the run that `spec` starts from. Classes that it shares by
    code and name keep their classifier, and the others start afresh."""
    earlier = load(str(spec.training.init), device="cpu")
    theirs, ours = earlier.model.state_dict(), model.state_dict()
    was, now = (
        list(zip(s.schema.class_codes, s.schema.class_names, strict=True))
        for s in (earlier.spec, spec)
    )
    shared = [(row, was.index(entry)) for row, entry in enumerate(now) if entry in was]
    # The classifier's tensors are those whose shape follows the number of classes.
    wider = build_model(replace(spec.model, num_classes=len(now) + 1)).state_dict()
    fresh = 0
    for name, tensor in ours.items():
        source = theirs.get(name)
        if source is None or source.shape[1:] != tensor.shape[1:]:
            fresh += 1
        elif wider[name].shape != tensor.shape:
            for row, old in shared:
                tensor[row] = source[old]
        elif source.shape == tensor.shape:
            tensor.copy_(source)
        else:
            fresh += 1
    logger.info(
        f"Starting from {earlier.folder}: {len(shared)} of {len(now)} classes and "
        f"{len(ours) - fresh} of {len(ours)} tensors carry over."
    )
