"""The recipes' numbers, and each data set's protocol from training to scores."""

import math
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import pointinfer
from pointdata.datasets import open_dataset
from pointinfer import RunError
from pointtrain.recipes import MODERN, recipe_settings
from pointtrain.schedule import Schedule


def test_the_papers_schedule_for_lpn():
    paper = recipe_settings("paper", "lpn", "shapenet")
    assert (paper.epochs, paper.batch_size, paper.weight_decay, paper.votes) == (201, 8, 5e-4, 8)
    schedule = Schedule(paper, steps=2010, steps_per_epoch=10)
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1e-3)
    oracle = torch.optim.lr_scheduler.StepLR(optimizer, step_size=20, gamma=0.7)
    for epoch in range(201):
        assert schedule.learning_rate(10 * epoch + 9) == pytest.approx(oracle.get_last_lr()[0])
        optimizer.step()
        oracle.step()
    assert schedule.learning_rate(10**5) == 1e-5
    assert [schedule.norm_momentum(step) for step in (199, 200, 400, 2000)] == [
        0.5,
        0.25,
        0.125,
        0.01,
    ]


@pytest.mark.parametrize(
    ("model", "kind", "steps_per_stair", "first", "second"),
    [
        ("lean_pointcnn", "shapenet", 20_000, 5e-3, 4.5e-3),
        ("pointcnn", "scannet", 5_000, 5e-3, 4e-3),
        ("pointcnn", "partnet", 20_000, 5e-3, 4.5e-3),
        ("lean_dgcnn", "shapenet", math.ceil(337_620 / 16), 3e-3, 1.5e-3),
        ("spidercnn", "shapenet", math.ceil(337_620 / 16), 1e-3, 5e-4),
    ],
)
def test_other_networks_keep_their_authors_stairs(model, kind, steps_per_stair, first, second):
    schedule = Schedule(recipe_settings("paper", model, kind), 10**6, 100)
    rates = [schedule.learning_rate(steps_per_stair + offset) for offset in (-1, 0)]
    assert rates == pytest.approx([first, second])


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(1, 400), st.integers(1, 50))
def test_the_modern_rate_rises_to_its_peak_then_falls(steps, steps_per_epoch):
    schedule = Schedule(MODERN, steps, steps_per_epoch)
    rates = [schedule.learning_rate(step) for step in range(steps)]
    peak = rates.index(max(rates))
    assert rates[peak] == pytest.approx(MODERN.learning_rate)
    assert min(rates) > 0
    assert rates[:peak] == sorted(rates[:peak])
    assert rates[peak:] == sorted(rates[peak:], reverse=True)
    assert schedule.validates_after(steps)
    assert sum(map(schedule.validates_after, range(1, steps + 1))) <= 10


def test_only_the_modern_recipe_replaces_a_networks_dropout(train):
    options = {"steps": 1, "data_options": {"resample": "random"}}
    assert train("modern", **options).model.dropout.p == MODERN.dropout
    assert train("paper", recipe="paper", **options).model.dropout.p == 0.5
    assert train("chosen", model_options={"dropout": 0.1}, **options).model.dropout.p == 0.1


def test_the_paper_recipe_on_shapenet_marks_each_departure(train, shapenet):
    data_options = {"points": 32, "normals": False}
    run = train(data=shapenet(), recipe="paper", epochs=2, batch_size=4, data_options=data_options)
    assert run.spec.framing.resample == "farthest"
    assert pointinfer.evaluate(run).protocol["departures"] == [
        "batch_size 4",
        "points 32",
        "no normals",
        "2 of 201 epochs",
        "trained on a subset (8 of 13,998)",
        "scored on a subset (4 of 2,874)",
    ]


def test_other_data_must_have_the_runs_classes_and_features(train, shapenet):
    run = train(data=shapenet(), steps=1, data_options={"points": 32})
    other = shapenet("other", test=(11, 12))
    assert pointinfer.evaluate(run, other).protocol["points"] == 51 + 52
    with pytest.raises(RunError, match="other classes"):
        pointinfer.evaluate(run, open_dataset())
    Path("shapes").rename("gone")
    with pytest.raises(RunError, match="not there: pass --data"):
        pointinfer.evaluate(run)


@pytest.fixture
def rooms():
    """Five rooms as VoteNet's arrays: floor below, wall above, and an unannotated strip."""
    root = Path("rooms")
    root.mkdir()
    for number in range(5):
        points = np.random.default_rng(number).uniform(0, 2, (900, 6)).astype(np.float32)
        labels = np.where(points[:, 0] < 0.2, 0, np.where(points[:, 2] < 1, 2, 1))
        np.save(root / f"scene{number:04d}_00_vert.npy", points)
        np.save(root / f"scene{number:04d}_00_sem_label.npy", labels.astype(np.uint32))
    return root


def test_scannet_scores_every_annotated_vertex_by_default(train, rooms):
    run = train(data=rooms, steps=2, batch_size=2, data_options={"points": 256})
    [held_out] = run.spec.data.splits["test"]
    scores = pointinfer.evaluate(run)
    assert scores.protocol["name"] == "every-point"
    assert scores.protocol["points"] == np.count_nonzero(
        np.load(rooms / f"{held_out}_sem_label.npy")
    )
    assert len(scores.per_class) == 20
    assert not np.array(scores.confusion)[:, 0].any()  # "unannotated" is never the answer
    assert scores.voxel_accuracy == pytest.approx(scores.accuracy, abs=0.01)  # a point a voxel
    assert "miou" not in scores.to_dict()


def test_the_papers_scannet_protocol_scores_each_tiles_draw(train, rooms):
    run = train(data=rooms, recipe="paper", steps=2, batch_size=2, data_options={"points": 256})
    scores = pointinfer.evaluate(run)
    assert (scores.protocol["name"], scores.protocol["votes"]) == ("sampled", 8)
    room = open_dataset(rooms).load(run.spec.data.splits["test"][0])
    voxels = right = 0
    for view in run.spec.framing.sampled(room):
        predicted = run.model(torch.tensor(view.sample.pos)[None])[0].argmax(1).numpy()
        core = view.blend > 0
        pos, truth = view.sample.pos[core].astype(float), view.sample.labels[core]
        _, first = np.unique(np.ceil((pos - pos.min(0)) / 0.02), axis=0, return_index=True)
        first = first[truth[first] > 0]
        voxels += len(first)
        right += (predicted[core][first] == truth[first]).sum()
    assert scores.voxel_accuracy == pytest.approx(right / voxels)


def test_edited_data_keeps_the_recorded_split(train, rooms):
    run = train(data=rooms, steps=1, batch_size=2, data_options={"points": 256})
    before = pointinfer.evaluate(run)
    for number in range(5, 15):
        for suffix in ("vert", "sem_label"):
            copy = rooms / f"scene{number:04d}_00_{suffix}.npy"
            copy.write_bytes((rooms / f"scene0000_00_{suffix}.npy").read_bytes())
    assert pointinfer.evaluate(run).confusion == before.confusion


@pytest.fixture
def partnet():
    rng = np.random.default_rng(0)
    for name in ("Chair", "Door"):
        folder = Path(f"sem_seg_h5/{name}-3")
        folder.mkdir(parents=True)
        for split in ("train", "val", "test"):
            (folder / f"{split}_files.txt").write_text(f"./{split}-00.h5\n")
            with h5py.File(folder / f"{split}-00.h5", "w") as file:
                file["data"] = rng.normal(size=(3, 40, 3)).astype(np.float32)
                file["data_num"] = np.full(3, 40)
                file["label_seg"] = np.tile(np.arange(4), (3, 10))
    return "sem_seg_h5"


def test_the_papers_lpn_starts_strided_on_partnet(train, partnet):
    options = {"steps": 1, "batch_size": 2, "votes": 1, "data_options": {"points": 40}}
    assert train(data=partnet, model="lpn", recipe="paper", **options).model.config.strided


@pytest.mark.parametrize(("category", "outputs", "scored"), [(None, 251, 251), ("Chair", 39, 38)])
def test_partnet_in_one_network_and_by_category(train, partnet, category, outputs, scored):
    data_options = {"points": 40, "category": category}
    run = train(data=partnet, recipe="paper", steps=2, data_options=data_options)
    scores = pointinfer.evaluate(run)
    assert (run.spec.model.num_classes, len(scores.per_class)) == (outputs, scored)
    assert list(scores.per_category) == ([category] if category else ["Chair", "Door"])
    assert scores.protocol["points"] == 90 * len(scores.per_category)  # label 0 is left out
    assert ("Table 3" in pointinfer.comparison_table([scores])) == bool(category)


def test_a_run_started_from_another_lists_only_real_departures(train):
    options = {"model": "lpn", "steps": 1, "batch_size": 2, "data_options": {"points": 64}}
    options |= {"plugins": (), "train_on": "train+val"}
    first = train("first", model_options={"head_width": 32}, **options)
    second = train("second", init="first", **options)
    for run in first, second:
        assert run.spec.training.departures == ["modern recipe", "head_width 32"]
