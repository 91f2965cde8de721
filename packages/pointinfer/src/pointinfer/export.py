"""Writing a run as an ONNX file."""

import json
import logging
import os
from pathlib import Path

from pointdata.datasets import framing_to_dict, schema_to_dict
from pointdata.extras import needs_extra
from pointdata.files import atomic_write
from pointinfer.errors import RunError
from pointinfer.plugins import Plugins
from pointinfer.run import Run, load

FORMAT_VERSION = 1

logger = logging.getLogger(__name__)


def export_onnx(
    run: Run | str | os.PathLike[str],
    path: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    checkpoint: str | None = None,
    plugins: Plugins = (),
) -> Path:
    """Write the network, geometry included, to the ONNX file `path`, which is returned.

    The file takes `pos` (1, N, 3) and, if the run has them, `features` (1, N, C) and `category`
    (1,). It gives `labels` (1, N), in the training data's own codes, and `logits` (1, N, classes).
    Nothing is written unless ONNX Runtime reproduces the network's logits.

    Args:
        run: A loaded run, or its folder.
        path: Ends in .onnx.
        overwrite: Replace the file if it exists.
        checkpoint: As for `load`, if `run` is a folder.
        plugins: As for `load`.
    """
    path = Path(path).expanduser()
    _check_target(path, overwrite)
    with needs_extra("pointinfer", "onnx"):
        from pointinfer.onnx_graph import convert

    if not isinstance(run, Run):
        run = load(run, checkpoint=checkpoint, device="cpu", plugins=plugins)
    elif checkpoint not in (None, run.checkpoint):
        raise RunError(f"this run was loaded with its {run.checkpoint} weights: pass its folder")
    logger.info(f"Converting {run.spec.model.name} and checking it in ONNX Runtime.")
    content = convert(run.model, run.spec, _metadata(run))
    with atomic_write(path) as temporary:
        temporary.write_bytes(content)
        _check_target(path, overwrite)  # again, since converting takes a while
    logger.info(f"{path}: {run.spec.model.name} at step {run.step:,}, {len(content) / 1e6:.1f} MB")
    return path


def _check_target(path: Path, overwrite: bool) -> None:
    if path.suffix.lower() != ".onnx":
        raise RunError(f"the name of an ONNX file must end in .onnx, unlike {path}")
    if path.is_dir():
        raise RunError(f"{path} is a folder, so no file can take its name")
    if path.exists() and not overwrite:
        raise RunError(f"{path} exists: choose another name, or pass --overwrite")


def _metadata(run: Run) -> dict[str, str]:
    """JSON values. None names the training data's files."""
    record = {
        "format_version": FORMAT_VERSION,
        "model": run.spec.model.name,
        "checkpoint": run.checkpoint,
        "step": run.step,
        "preprocessing": framing_to_dict(run.spec.framing),
        **schema_to_dict(run.spec.schema),
    }
    return {key: json.dumps(value) for key, value in record.items()}
