"""Runs written by every released format keep opening, whole."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import pointdata
import pointinfer
from pointinfer.spec import FORMAT_VERSION
from pointtrain import TrainConfig, fit

HERE = Path(__file__).parent
VERSIONS = range(1, FORMAT_VERSION + 1)


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("name", ["scans", "scenes", "shapes"])
def test_predicts_the_same_labels(version, name):
    folder = HERE / f"format-{version}" / name
    run, cloud = pointinfer.load(folder, device="cpu"), pointdata.read(folder.with_suffix(".npz"))
    category = next(iter(run.spec.schema.categories), None)
    labels, confidence = run.predict(cloud, category=category, confidence=True)
    assert len(set(labels)) > 1
    np.testing.assert_array_equal(labels, cloud.fields["expected"])
    np.testing.assert_allclose(confidence, cloud.fields["expected_confidence"], atol=2e-3)


@pytest.mark.parametrize("version", VERSIONS)
def test_its_training_state_resumes(version, tmp_path):
    folder = shutil.copytree(HERE / f"format-{version}" / "shapes", tmp_path / "run")
    (folder / "last.safetensors").unlink()
    fit(TrainConfig(out=folder, resume=True, device="cpu"))
    restored, stored = (
        pointinfer.load(run, checkpoint="last", device="cpu").model.state_dict()
        for run in (folder, HERE / f"format-{version}" / "shapes")
    )
    assert all(restored[name].equal(value) for name, value in stored.items())


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("name", ["scans", "scenes"])
def test_fine_tuning_keeps_its_network(version, name, tmp_path, monkeypatch):
    monkeypatch.setenv("LPN_CACHE", str(tmp_path / "cache"))
    folder = HERE / f"format-{version}" / name
    options = {"points": 256, "label_field": "expected"}
    config = {"data": folder.with_suffix(".npz"), "data_options": options, "device": "cpu"}
    tuned = fit(TrainConfig(init=folder, out=tmp_path / "run", steps=1, **config))
    stored = pointinfer.load(folder, device="cpu").model
    for ours, theirs in zip(tuned.model.parameters(), stored.parameters(), strict=True):
        assert (ours - theirs).abs().max() < 0.1
