import os
import subprocess
import sys

import numpy as np
import pytest
import torch

import pointinfer
import pointtrain
from pointdata.datasets import DataOptions, open_dataset
from pointtrain.step import Stepper


def fit(folder, **options):
    options = {"steps": 40, "batch_size": 4, "data_options": {"points": 512}, **options}
    return pointtrain.fit(pointtrain.TrainConfig(out=folder, device="cuda", **options))


def losses(run):
    return np.genfromtxt(run.folder / "log.csv", delimiter=",", names=True)["loss"]


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "options", [{"part_loss": True}, {"workers": 2, "optimizer": "adamw"}], ids=str
)
def test_graphs_train_as_plain_steps_do(tmp_path, monkeypatch, options):
    graphed = fit(tmp_path / "graphed", **options)
    monkeypatch.setattr("pointops_core.graphs.MAX_GRAPHS", 0)
    plain = fit(tmp_path / "plain", **options)
    assert np.allclose(losses(graphed), losses(plain), rtol=0.05)
    assert losses(graphed)[-1] < 0.8 * losses(graphed)[0]


def test_a_gpu_run_resumes_and_labels_where_there_is_no_gpu(tmp_path, monkeypatch):
    stepper = Stepper.__call__

    def stop_early(self, step, pieces):
        if step == 30:
            raise InterruptedError
        return stepper(self, step, pieces)

    with monkeypatch.context() as patch, pytest.raises(InterruptedError):  # noqa: PT012
        patch.setattr(Stepper, "__call__", stop_early)
        fit(
            tmp_path / "run",
            checkpoint="last",
            checkpoint_minutes=0,
            data_options={"normals": False},
        )
    run = fit(tmp_path / "run", resume=True, data_options={})
    assert (run.step, run.device.type) == (40, "cuda")

    demo = open_dataset(None, DataOptions(normals=False))
    shape = demo.load(demo.split("test")[0])
    category = list(demo.schema.categories)[shape.category]
    np.save(tmp_path / "shape.npy", shape.pos)
    program = (
        "import numpy, pointinfer; "
        f"numpy.save('cpu.npy', pointinfer.load('run').predict('shape.npy', category={category!r}))"
    )
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=hidden, check=True)
    on_gpu = pointinfer.load(run.folder).predict(shape.pos, category=category)
    assert (np.load(tmp_path / "cpu.npy") == on_gpu).mean() > 0.98
    assert torch.device("cuda", 0) == next(run.model.parameters()).device
