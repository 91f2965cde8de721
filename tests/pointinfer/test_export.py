import json
import sys
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import pointinfer
import pointnets
import pointops_core as ops
from lean_blocks import Norm
from lpn_predict.cli import main
from pointdata import PointCloud
from pointdata.datasets.base import Schema
from pointdata.extras import MissingExtraError
from pointinfer import RunError, onnx_graph

NEXT = {"widths": [8, 8, 8], "depths": [1, 0, 0], "decoder_widths": [8, 8, 8], "head_width": 8}
PYRAMID = {
    "points": [[3500, 40]],  # the first is more than the exporter traces with
    "radii": [[0.1, 0.3]],
    "sampled_radii": [[0.2, 0.4]],
    "neighbors": [[8, 8]],
    "widths": [[[8], [8]]],
    "global_widths": [8],
    "decoder_widths": [[8], [8]],
    "head_width": 8,
}
CODES = (2, 6, 9, 64, 700)


def open_session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def with_network(run, model, name="mine", channels=0, **schema):
    """`run`, with another network that has five classes."""
    schema = Schema(tuple("abcde"), CODES, ("f",) * channels, **schema)
    described = replace(
        run.spec.model, name=name, in_channels=channels, num_categories=len(schema.categories)
    )
    return replace(run, model=model, spec=replace(run.spec, model=described, schema=schema))


def lively(model, *inputs):
    """Fresh weights give one label everywhere. With a cloud's own statistics every layer counts."""
    for norm in model.modules():
        if isinstance(norm, Norm):
            norm.momentum = 1.0
            nn.init.normal_(norm.weight)
    with torch.no_grad():
        model.head.output.bias -= model.train()(*inputs).mean((0, 1))
    return model.eval()


@pytest.fixture(scope="module")
def exported(trained, tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "für mich" / "model.onnx"
    assert main([str(trained.folder), "--export", str(path)]) == 0
    return path


def test_the_file_and_numpy_alone_label_as_the_run_does(trained, exported):
    session = open_session(exported)
    meta = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    assert meta["class_names"] == list(trained.spec.schema.class_names)
    assert meta["preprocessing"]["kind"] == "shape"
    rng = np.random.default_rng(0)
    for category, (name, classes) in enumerate(meta["categories"]):
        raw = rng.normal(size=(900, 3)) * 40 + 1000
        normals = rng.uniform(-1, 1, (900, len(meta["feature_names"]))).astype(np.float32)
        pos = raw - raw.mean(0)
        pos = (pos / np.linalg.norm(pos, axis=1).max()).astype(np.float32)
        feed = {"pos": pos[None], "features": normals[None], "category": np.array([category])}
        [[labels]] = session.run(["labels"], {x.name: feed[x.name] for x in session.get_inputs()})
        cloud = PointCloud(raw, dict(zip(meta["feature_names"], normals.T, strict=True)))
        np.testing.assert_array_equal(labels, trained.predict(cloud, category=name))
        assert set(labels) <= {meta["class_codes"][index] for index in classes}


def test_the_file_is_standard_and_names_no_path(trained, exported):
    model = onnx.load(exported)
    onnx.checker.check_model(model, full_check=True)
    assert [opset.domain for opset in model.opset_import] == [""]
    assert not model.functions
    assert [path.name for path in exported.parent.iterdir()] == ["model.onnx"]
    for trace in (b"pointnets", b"site-packages", str(trained.folder).encode()):
        assert trace not in exported.read_bytes()
    assert not any(node.metadata_props for node in model.graph.node)


@pytest.mark.parametrize(
    ("name", "fields", "channels", "schema"),
    [
        ("lpn", {**PYRAMID, "strided": True, "pooling": "sum"}, 2, {"unscored": (0,)}),
        ("deep_lpn", PYRAMID, 0, {"categories": {"x": (0, 1), "y": (2, 3, 4)}}),
        ("lpn_next", NEXT, 0, {}),
        ("lpn_next", {**NEXT, "upright": True, "height_feature": 1}, 2, {}),
    ],
)
def test_any_number_of_points_gives_torchs_labels(
    trained, tmp_path, name, fields, channels, schema
):
    torch.manual_seed(0)
    categories = len(schema.get("categories", ()))
    allowed = [2, 3, 4] if categories else [1, 2, 3, 4] if schema else [0, 1, 2, 3, 4]

    def cloud(points):
        inputs = {"pos": (torch.rand(1, points, 3) * 50).round() / 50}  # scans tie, on their grid
        inputs["features"] = torch.randn(1, points, channels) if channels else None
        return inputs | {"category": torch.tensor([1]) if categories else None}

    model = pointnets.create_model(name, 5, channels, categories, dropout=0.0, **fields)
    run = with_network(trained, lively(model, *cloud(500).values()), name, channels, **schema)
    session = open_session(pointinfer.export_onnx(run, tmp_path / "model.onnx"))
    for points in (1, 2, 3, 9, 40, 41, 500, 3600):
        inputs = cloud(points)
        labels, logits = session.run(
            None, {k: x.numpy() for k, x in inputs.items() if x is not None}
        )
        expected = model(**inputs).detach().numpy()
        upright = fields.get("upright")  # its logarithms round more, which may break a near tie
        np.testing.assert_allclose(logits, expected, rtol=1e-4, atol=3e-4 if upright else 1e-4)
        choice = np.array(allowed)[(logits if upright else expected)[..., allowed].argmax(2)]
        np.testing.assert_array_equal(labels, np.array(CODES)[choice])
    assert len(np.unique(labels)) > 1


class Operators(nn.Module):
    """Lays the results of the operators side by side, as its logits."""

    def forward(self, pos, features, category):
        rows = ops.farthest_point_sample(pos, pos.shape[1], start=0)
        near = ops.knn(pos, pos, 6, radius=1.5)
        others = near.index[..., 1:]  # a lone point has none
        found = [
            rows[..., None].float(),
            near.index.float(),
            near.distance.clamp(max=9),
            ops.neighbor_max(pos, others, center=pos),
            ops.neighbor_sum(pos, others),
            ops.interpolate(pos, near),
        ]
        return torch.cat(found, 2)


@pytest.fixture(scope="module")
def operators(trained, tmp_path_factory):
    run = with_network(trained, Operators())
    schema = Schema(("class",) * 22, tuple(range(22)))
    run = replace(run, spec=replace(run.spec, schema=schema))
    return open_session(pointinfer.export_onnx(run, tmp_path_factory.mktemp("ops") / "ops.onnx"))


@given(points=st.integers(1, 700), side=st.integers(1, 12), seed=st.integers(0, 99))
def test_ties_and_empty_slots_are_those_of_the_reference(operators, points, side, seed):
    pos = np.random.default_rng(seed).integers(side, size=(1, points, 3)).astype(np.float32)
    with ops.use_backend("reference"):
        expected = Operators()(torch.from_numpy(pos), None, None)
    np.testing.assert_allclose(operators.run(["logits"], {"pos": pos})[0], expected, atol=1e-5)


class Branching(nn.Module):
    def forward(self, pos, features, category):
        logits = torch.cat([pos, pos[..., :2]], 2)
        return logits if pos.shape[1] > 50 else -logits


class Reading(nn.Module):
    def forward(self, pos, features, category):
        return torch.from_numpy(np.tile(pos.numpy()[..., :1], 5))


@pytest.mark.parametrize("model", [Branching(), Reading()])
def test_a_network_that_would_not_export_faithfully_is_refused(trained, tmp_path, model):
    path = tmp_path / "model.onnx"
    path.write_bytes(b"earlier")
    with pytest.raises(RunError, match=r"^this mine network cannot be exported[^\n]*$"):
        pointinfer.export_onnx(with_network(trained, model), path, overwrite=True)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"earlier"]


def test_a_file_is_replaced_only_when_asked(trained, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(
        onnx_graph, "convert", lambda model, spec, meta: meta["checkpoint"].encode()
    )
    path = tmp_path / "model.onnx"
    path.write_bytes(b"earlier")
    command = [str(trained.folder), "--export", str(path), "--checkpoint", "last"]
    assert main(command) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert path.read_bytes() == b"earlier"
    assert main([*command, "--overwrite"]) == 0
    assert path.read_bytes() == b'"last"'


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--export", "weights.safetensors", "--overwrite"], "must end in .onnx"),
        (["scan.laz", "--export", "model.onnx"], "takes no INPUT"),
        (["--export", "model.onnx", "--votes", "3"], "takes no --votes"),
        (["--out", "labelled.laz"], "give an INPUT"),
        (["--out", "labelled.laz", "scan.laz", "--votes", "0"], "at least 1"),
    ],
)
def test_a_wrong_command_is_explained(trained, tmp_path, monkeypatch, capsys, arguments, cause):
    monkeypatch.chdir(tmp_path)
    assert main([str(trained.folder), *arguments]) == 1
    assert cause in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_missing_extra_is_named(trained, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.delitem(sys.modules, "pointinfer.onnx_graph")
    with pytest.raises(MissingExtraError, match=r"'onnx' extra.*pip install.*onnxscript"):
        pointinfer.export_onnx(trained, tmp_path / "model.onnx")
