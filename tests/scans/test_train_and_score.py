import json
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import jaccard_score

import pointdata
import pointinfer
from lpn_evaluate.cli import main as evaluate_command
from lpn_train.cli import parse
from pointdata import PointCloud
from pointdata.datasets import DataOptions
from pointdata.datasets.scans.codes import Rules
from pointinfer.run import rebuild_model
from pointtrain import TrainConfig, fit, planning, transfer
from pointtrain.step import Stepper


def test_new_files_are_scored_on_every_point(run, scene):
    pointdata.write("a.ply", cloud := scene(9))
    scores = pointinfer.evaluate(run, "a.ply")
    expected = jaccard_score(cloud.labels(), run.predict(cloud), average=None)
    assert scores.per_class == pytest.approx(
        dict(zip(("ground", "roof", "64"), expected, strict=True))
    )
    assert (scores.protocol["points"], scores.seen) == (len(cloud), None)


def test_the_runs_own_data_is_split_into_seen_and_unseen(run, scene):
    held, trained = pointinfer.evaluate(run), pointinfer.evaluate(run, split="train")
    assert (held.seen, held.protocol["seen"], trained.protocol["seen"]) == (None, False, True)
    assert held.protocol["points"] + trained.protocol["points"] == 2 * len(scene())
    assert 0.05 < held.protocol["points"] / (2 * len(scene())) < 0.16
    both = pointinfer.evaluate(run, run.spec.data.path)
    assert both.protocol["points"] == held.protocol["points"]
    assert both.seen.confusion == trained.confusion


def test_trained_points_are_known_after_merging_and_converting(run, scene, capsys):
    [name] = [name for name in run.spec.data.trained() if "[" not in name]
    old, new = pointdata.read(Path(run.spec.data.path, name)), scene(9, corner=(4e5, 5500030, 90))
    fields = {k: np.concatenate([old.fields[k], v]) for k, v in new.fields.items()}
    pointdata.write("data/merged.ply", PointCloud(np.concatenate([old.pos, new.pos]), fields))
    pointdata.write("data/resurveyed.ply", scene(8, corner=old.pos.min(axis=0)))
    assert evaluate_command([str(run.folder), "--data", "data", "--json", "scores.json"]) == 0
    assert "Trained on" in capsys.readouterr().out
    scores = json.loads(Path("scores.json").read_bytes())
    assert scores["protocol"]["points"] == 2 * len(new)
    assert scores["seen"]["protocol"]["points"] == len(old)


def test_unknown_codes_are_named_and_unlabelled_data_refused(run, scene, caplog):
    cloud = scene(9)
    cloud.fields["classification"][:25] = 17
    pointdata.write("a.laz", cloud)
    assert pointinfer.evaluate(run, "a.laz").protocol["points"] == len(cloud) - 25
    assert "17 (25 points)" in caplog.text
    pointdata.write("raw.laz", cloud.with_fields({"classification": np.ones(len(cloud))}))
    with pytest.raises(pointinfer.RunError, match="nothing to score"):
        pointinfer.evaluate(run, "raw.laz")


def test_a_few_labels_and_large_codes_train_and_come_back(train, scene):
    cloud = scene(field="kind")
    codes = np.where(np.arange(len(cloud)) < 12, cloud.fields["kind"].astype(int) * 100, -1)
    pointdata.write("a.ply", cloud.with_fields({"kind": codes}))
    run = train("a.ply", "run", label_field="kind")
    assert all(parameter.isfinite().all() for parameter in run.model.parameters())
    out = pointdata.read(run.predict_file("a.ply", "b.laz"))
    assert set(out.fields["kind"]) <= {200, 600, 6400}
    assert np.array_equal(out.fields["original_kind"], codes)
    pointdata.write("c.laz", other := scene(1))  # its classification is not this run's kind
    out = pointdata.read(run.predict_file("c.laz", "d.laz", keep_labels=True))
    assert set(out.fields["kind"]) <= {200, 600, 6400}
    assert np.array_equal(out.fields["classification"], other.labels())


def test_headerless_columns_are_labels_only_if_they_hold_the_runs_codes(train, scene):
    cloud = scene(side=14)
    for name, column in (("a", cloud.labels()), ("b", np.arange(len(cloud)) % 9)):
        np.savetxt(f"{name}.txt", np.column_stack([cloud.pos, column]), fmt="%g")
    run = train("a.txt", "run")
    assert pointinfer.evaluate(run, "a.txt").seen is not None
    out = pointdata.read(run.predict_file("b.txt", "c.txt"))
    assert np.array_equal(out.fields["column4"], column)
    assert np.array_equal(out.labels(), run.predict(cloud.pos))
    again = pointdata.read(run.predict_file("a.txt", "d.txt"))
    assert list(again.fields) == ["label", "original_column4"]
    assert np.array_equal(again.fields["original_column4"], cloud.labels())


def test_a_runs_columns_serve_only_the_header_that_they_named(train, scene):
    cloud = scene(side=14)
    rows = np.column_stack([cloud.pos[:, [1, 0, 2]], cloud.labels()])

    def save(path, header):
        np.savetxt(path, rows, "%g", ",", header=header, comments="")
        return path

    run = train(save("a.csv", "Hoch,Rechts,Kote,Art"), "run", columns="y,x,z,label")
    expected = run.predict(pointdata.read("a.csv", columns="y,x,z,label"))
    assert np.array_equal(run.predict(save("b.csv", "HOCH,RECHTS,KOTE,ART")), expected)
    with pytest.raises(pointdata.DataError, match=r"no training file had its header.*--columns"):
        run.predict(save("c.csv", "Rechts,Hoch,Kote,Art"))
    assert np.array_equal(run.predict("c.csv", columns="y,x,z,label"), expected)


def test_a_files_own_header_comes_before_the_columns_of_a_run_or_a_folder(train, scene):
    cloud, columns = scene(side=14), "x,y,z,intensity,label"
    named = dict(zip("xyz", cloud.pos.T, strict=True))
    named |= {"intensity": cloud.fields["intensity"], "label": cloud.labels()}
    named |= {"id": np.arange(len(cloud)), "user_data": np.full(len(cloud), 2)}

    def save(path, names, header=True):
        rows = np.column_stack([named[name] for name in names.split(",")])
        np.savetxt(path, rows, "%g", ",", header=names * header, comments="")
        return path

    Path("data").mkdir()
    save("data/a.txt", columns, header=False)
    save("data/b.csv", "label,z,x,y,intensity")
    run = train("data", "run", columns=columns)
    assert run.spec.schema.class_codes == (2, 6, 64)
    expected = run.predict(save("bare.txt", "x,y,z,intensity", header=False))
    for names in ("z,x,y,intensity", "id,x,y,z,intensity", "x,y,z,intensity,user_data"):
        out = pointdata.read(run.predict_file(save("c.csv", names), "d.csv", overwrite=True))
        assert list(out.source.columns) == [*names.split(","), "label"]
        assert out.pos == pytest.approx(cloud.pos)
        assert np.array_equal(out.labels(), expected)


def test_a_run_on_scans_resumes_to_the_same_weights(train, scene, monkeypatch):
    pointdata.write("a.laz", scene())
    options = {"steps": 20, "class_names": {2: "ground"}, "ignore": [64]}
    whole, step = train("a.laz", "whole", **options), Stepper.__call__

    def failing(self, number, pieces):
        if number == 18:
            raise KeyboardInterrupt
        return step(self, number, pieces)

    with monkeypatch.context() as patch:
        patch.setattr(Stepper, "__call__", failing)
        with pytest.raises(KeyboardInterrupt):
            train("a.laz", "broken", **options)
    resumed = fit(TrainConfig(out="broken", resume=True, device="cpu"))
    assert all(map(torch.equal, whole.model.parameters(), resumed.model.parameters()))


def test_init_carries_weights_shared_classes_and_what_was_seen(run, train, scene):
    cloud = scene(5)
    codes = np.select([cloud.labels() == 2, cloud.labels() == 6], [1, 6], 9)
    pointdata.write("a.ply", cloud.with_fields({"classification": codes}))
    tuned = train("a.ply", "tuned", init=run.folder, class_names="6=roof")
    assert tuned.spec.schema.class_codes == (1, 6, 9)
    model = rebuild_model(tuned.spec)
    transfer.take_weights(model, tuned.spec)
    for (name, ours), theirs in zip(model.named_parameters(), run.model.parameters(), strict=True):
        if name.startswith("head.output"):
            assert [torch.equal(a, b) for a, b in zip(ours, theirs, strict=True)] == [
                False,
                True,
                False,
            ]
        else:
            assert torch.equal(ours, theirs)
    started = torch.cat([p.flatten() for p in run.model.stem.parameters()])
    ended = torch.cat([p.flatten() for p in tuned.model.stem.parameters()])
    assert (ended - started).abs().max() < 0.05  # two steps of 0.02
    assert pointinfer.evaluate(tuned, run.spec.data.path).seen is not None
    with pytest.raises(pointinfer.RunError, match="same run"):
        train("a.ply", "tuned", init="tuned")


def test_scenes_get_an_upright_network_and_objects_do_not(run, train, scene):
    fields, features = run.spec.model.fields, run.spec.schema.feature_names
    assert fields["upright"]
    assert features[fields["height_feature"]] == "log_height"
    pointdata.write("a.ply", scene(side=9))
    assert not train("a.ply", "objects", objects=True).spec.model.fields["upright"]


@pytest.mark.parametrize(("inputs", "height"), [("height", 1), ("intensity", None)])
def test_init_finds_the_height_among_other_inputs(run, train, scene, inputs, height):
    pointdata.write("a.ply", scene(5))
    fields = train("a.ply", "tuned", init=run.folder, inputs=inputs).spec.model.fields
    assert (fields["upright"], fields["height_feature"]) == (True, height)


@pytest.mark.parametrize(
    ("side", "options", "steps"),
    [
        (24, {}, 300),
        (24, {"minutes": 600}, 300),
        (24, {"minutes": 600, "batch_size": 8}, 150),
        (24, {"steps": 5000}, 5000),
        (24, {"epochs": 50}, 800),
        (24, {"model": "lpn"}, 800),
        (24, {"model_options": {"upright": False}}, 800),
        (60, {}, 800),
    ],
)
def test_only_small_scenes_without_a_fixed_length_end_early(scene, side, options, steps):
    pointdata.write("a.ply", scene(side=side))
    config = TrainConfig(data="a.ply", data_options={"points": 512}, **options)
    assert planning.plan(config, planning.open_data(config, None), []).training.steps == steps


def test_minutes_stop_at_the_useful_steps_and_say_so(scene, monkeypatch, caplog):
    monkeypatch.setattr(planning, "useful_steps", lambda crops, batch_size: 3)
    pointdata.write("a.ply", scene())
    with caplog.at_level("INFO", "pointtrain"):
        run = fit(TrainConfig(data="a.ply", minutes=600, data_options={"points": 256}))
    assert (run.step, run.finished) == (3, True)
    assert "will end before 600 minutes" in caplog.text
    assert "Training upright lpn_next on" in caplog.text


def test_flags_and_config_files_say_the_same():
    flags = [
        "--class-names",
        "2=ground,6=roof",
        "--merge",
        "3+4",
        "--ignore",
        "7",
        "--code-1",
        "class",
    ]
    Path("c.yaml").write_text(
        "class_names: {2: ground, 6: roof}\nmerge: [[3, 4]]\nignore: [7]\ncode_1: class\n", "utf-8"
    )
    for argv in (flags, ["--config", "c.yaml"]):
        rules = Rules.parse(DataOptions(**parse(argv).data_options))
        assert rules == Rules({2: "ground", 6: "roof"}, {3: 3, 4: 3}, frozenset({7}), "class")
