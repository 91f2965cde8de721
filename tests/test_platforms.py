"""What Windows, macOS and locked-down machines do differently, staged on any platform."""

import io
import multiprocessing
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import pointdata
import pointinfer
import pointops_core
from lpn_evaluate import cli as evaluate
from lpn_predict import cli as predict
from lpn_train import cli as train

QUICK = ["--steps", "2", "--batch-size", "2", "--points", "64", "--device", "cpu"]
SAMPLE = """
import torch, pointops_core as ops
pos = torch.tensor([[[0.0, 0, 0], [1, 0, 0], [5, 0, 0]]])
print(ops.__file__, ops.farthest_point_sample(pos, 3).tolist())
"""


@pytest.fixture
def sample_read_only(tmp_path):
    """Samples in a new process, from a copy of pointops_core that can hold no cache.

    Permissions do not stop root, so a file stands wherever a `__pycache__` folder would go.
    """
    site = tmp_path / "site"
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(pointops_core.__file__).parent, site / "pointops_core", ignore=ignore)
    for module in list(site.rglob("__init__.py")):
        (module.parent / "__pycache__").touch()

    def sample(home):
        env = {key: value for key, value in os.environ.items() if key != "NUMBA_CACHE_DIR"}
        env |= {"HOME": str(home), "XDG_CACHE_HOME": str(home), "PYTHONPATH": str(site)}
        env["NUMBA_DEBUG_CACHE"] = "1"
        command = [sys.executable, "-c", SAMPLE]
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert f"{site / 'pointops_core' / '__init__.py'} [[0, 2, 1]]" in done.stdout, done.stderr
        return done.stdout

    return sample


def test_kernels_are_cached_for_the_user_when_site_packages_is_read_only(
    sample_read_only, tmp_path
):
    assert "data saved" in sample_read_only(tmp_path / "home")
    again = sample_read_only(tmp_path / "home")
    assert "data loaded" in again
    assert "data saved" not in again


@pytest.mark.skipif(sys.platform == "win32", reason="its cache folder does not follow HOME")
def test_kernels_run_when_no_folder_is_writable(sample_read_only, tmp_path):
    (tmp_path / "home").touch()
    assert "data saved" not in sample_read_only(tmp_path / "home")


@pytest.fixture
def spawning():
    before = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("spawn", force=True)
    yield
    multiprocessing.set_start_method(before, force=True)


@pytest.mark.usefixtures("spawning")
def test_a_spawned_worker_trains_the_same_weights(tmp_path):
    weights = []
    for workers in "01":
        assert train.main([*QUICK, "--workers", workers, "--out", str(tmp_path / workers)]) == 0
        weights.append(pointinfer.load(tmp_path / workers).model.state_dict())
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere workers are spawned")
def test_a_script_without_a_main_guard_may_use_workers(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "from pointtrain import TrainConfig, fit\n"
        "print('started')\n"
        "fit(TrainConfig(steps=1, batch_size=2, workers=1, data_options={'points': 64}))\n"
    )
    printed = subprocess.check_output([sys.executable, script], cwd=tmp_path, text=True)
    assert printed.count("started") == 1


def test_the_commands_take_any_path_on_a_cp1252_console(tmp_path, monkeypatch):
    folder = tmp_path / "relevé été Łódź 点云"
    monkeypatch.setenv("LPN_CACHE", str(folder / "cache"))
    rng = np.random.default_rng(0)
    for name in ("nord é.laz", "sud ł.laz", "est 点.laz"):
        pos = (rng.random((1500, 3)) * [20, 20, 2]).round(2)
        cloud = pointdata.PointCloud(pos, {"classification": np.where(pos[:, 2] > 1, 6, 2)})
        pointdata.write(folder / "mes données" / name, cloud)
    console = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    monkeypatch.setattr(sys, "stdout", console)
    data, run, out = (str(folder / name) for name in ("mes données", "essai 1", "résultat ł.ply"))

    assert train.main(["--steps", "2", "--batch-size", "2", "--data", data, "--out", run]) == 0
    assert evaluate.main([run, "--json", str(folder / "scores é.json")]) == 0
    assert predict.main([run, str(Path(data, "sud ł.laz")), "--out", out]) == 0

    assert len(pointdata.read(out)) == 1500
    assert (folder / "scores é.json").exists()
    assert "relevé été \\u0141" in console.buffer.getvalue().decode("cp1252")
