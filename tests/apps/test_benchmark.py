import json
import math
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import pointdata
import pointnets
from lpn_benchmark import cases, measure, page, published, results, runner, targets
from lpn_benchmark.cli import main
from lpn_benchmark.config import Config
from lpn_benchmark.processes import WEIGHING, launcher
from lpn_benchmark.work import Bench, Skip, clouds, files, ops
from pointinfer.errors import RunError

DOCS = Path(__file__).parents[2] / "docs"
MACHINE = {
    "device": "cpu",
    "name": "Test",
    "threads": 2,
    "memory": 2**33,
    "system": "Linux",
    "versions": {},
}


@pytest.fixture
def bench(tmp_path):
    return Bench(torch.device("cpu"), None, tmp_path)


def quick(suite, only):
    config = Config(suite, device="cpu", quick=True, only=only)
    return config, cases.select(config, cuda=False)


def record(seconds, mib=0, agrees=True, **params):
    times = {n: {"median": s, "low": s, "high": s, "runs": 3} for n, s in seconds.items()}
    return {
        "params": {"batch": 8, "points": 2048, **params},
        "status": "ok",
        "seconds": times,
        "bytes": {"step": mib * 2**20},
        "agrees": {"peer": agrees},
    }


def document(suite, found, **changes):
    head = {"format": 1, "suite": suite, "quick": False, "data": None, "machine": MACHINE}
    return head | {"cases": found} | changes


@pytest.mark.parametrize(
    ("suite", "change", "cause"),
    [
        ("io", {}, "suite is ops there and io here"),
        ("ops", {"threads": 4}, "threads is 2 there and 4 here"),
        ("ops", {"versions": {"fpsample": "1.0"}}, "fpsample is absent there and 1.0 here"),
    ],
)
def test_results_of_other_conditions_are_not_mixed(tmp_path, suite, change, cause):
    path = tmp_path / "ops.json"
    path.write_text(json.dumps(document("ops", {})), "utf-8")
    config = Config(suite, only="knn", json=path)
    with pytest.raises(RunError, match=f"ops.json: {cause}. Choose"):
        runner._begin(config, {"status": "ok", "machine": MACHINE | change})


def test_the_page_matches_its_json():
    assert (DOCS / page.PAGE).read_text(encoding="utf-8") == page.render(DOCS)


def test_the_command_saves_results_and_keeps_earlier_cases(tmp_path, capsys):
    saved = tmp_path / "ops.json"
    flags = ["ops", "--quick", "--device", "cpu", "--json", str(saved), "--only"]
    assert main([*flags, "knn/8x2048/k32"]) == 0
    assert main([*flags, "knn/8x2048/k8"]) == 0
    found = results.load(saved)["cases"]
    assert list(found) == ["knn/8x2048/k32", "knn/8x2048/k8"]
    assert found["knn/8x2048/k32"]["agrees"]["cKDTree"]
    assert "ours" in found["knn/8x2048/k32"]["bytes"]
    assert "cKDTree" in capsys.readouterr().out
    assert tmp_path.name not in saved.read_text()
    assert json.dumps(sys.prefix)[1:-1] not in saved.read_text()


def test_a_case_past_a_limit_is_reported(tmp_path):
    config = Config("paper", device="cpu", only="shapenet/deepgcn_dense")
    [case] = cases.select(config, cuda=False)
    limits = {"out of memory": {"memory_limit": 0.01}, "over the time limit": {"time_limit": 0.1}}
    for status, limit in limits.items():
        with launcher(replace(config, **limit), WEIGHING) as launch:
            assert launch("time_case", case, tmp_path)["status"] == status


@pytest.mark.parametrize(
    ("suite", "only"),
    [
        ("ops", "fps/8x|k32/w64|piou|00/.*(street|outlier|duplicates)"),
        ("models", "lpn/plain$|depth/2/rec|k16|wide"),
        ("paper", "scannet/lean_dgcnn|partnet/lpn"),
        ("io", "read.*2048|help/benchmark"),
    ],
)
def test_cases_run_and_agree_with_their_peers(suite, only, tmp_path):
    config, selected = quick(suite, only)
    for case in selected:
        found = list(measure.time_case(config, case, tmp_path))
        assert any("seconds" in finding for finding in found), case.name
        assert all(all(finding.get("agrees", {}).values()) for finding in found), case.name


def test_wrong_answers_do_not_agree(bench):
    def judge(work, spoil):
        answer = work.contenders["ours"]()
        return work.agree(answer, answer), work.agree(answer, spoil(answer))

    first = torch.arange(32).expand(2, -1)
    assert judge(ops.fps(bench, 2, 256, 32, "cube"), lambda _: first) == (True, False)
    assert judge(ops.knn(bench, 2, 256, 8, "cube"), lambda x: x.clamp(min=1)) == (True, False)
    grouping = ops.gather(bench, 2, 256, 8, 16, compiled=False)
    assert judge(grouping, lambda x: [*x[:-1], -x[-1]]) == (True, False)
    reading = files.read(bench, "ply", 100)
    ours, (pos, fields) = (call() for call in reading.contenders.values())
    assert not reading.agree(ours, (pos + 1e-3, fields))
    assert not reading.agree(ours, (pos, {}))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems sample the resident size")
def test_memory_is_the_peak_of_the_call_alone():
    np.ones(2**25).sum()  # an earlier, higher peak
    assert measure.peak_rise(lambda: np.ones(2**23).sum()) / 2**20 == pytest.approx(64, abs=4)


def test_clouds_are_cut_from_a_file(bench, tmp_path):
    line = np.arange(1000.0)[:, None] * [1, 0, 0] + 6e6
    pointdata.write(tmp_path / "line.ply", pointdata.PointCloud(line))
    bench = replace(bench, data=tmp_path / "line.ply")
    for crop in clouds.clouds(bench, "cube", 2, 101):
        assert np.allclose(crop[:, 0], np.linspace(-1, 1, 101), atol=1e-6)
    with pytest.raises(Skip, match="only 1,000 points"):
        clouds.clouds(bench, "cube", 1, 10_000)


def test_every_network_and_target_has_its_case():
    every = [c for suite in cases.SUITES for c in cases.select(Config(suite), cuda=False)]
    assert len({case.name for case in every}) == len(every)
    measured = {case.params.get("model") for case in every}
    assert measured >= {*published.TABLE_5, *published.TABLE_4, "lpn_next"}
    assert measured - {None} <= set(pointnets.list_models())
    times = dict.fromkeys(["ours", "inference", "step", "mm", "import torch"], 1)
    full = results.Results([document("all", {case.name: record(times, 1) for case in every})])
    assert not [target for target in targets.targets(full) if math.isnan(target.value)]


def test_verdicts_are_computed():
    mm = 2 * 2048**3 / 100e9  # at 100 GFLOP/s, the floors are 88 and 264 ms
    found = {
        "lpn/plain": record({"mm": mm, "inference": 0.088, "step": 0.528}, mib=119),
        "fps/8x2048/512": record({"ours": 1, "slow": 9, "fast": 1.6}),
        "knn/8x2048/k32": record({"ours": 1, "peer": 9}, agrees=False),
        "shapenet/lpn": record({"step": 1}, mib=4),
        "shapenet/pointnet2": record({"step": 4}, mib=100),
    }
    judged = targets.targets(results.Results([document("all", found)]))
    assert {t.work: (round(t.value, 3), t.verdict) for t in judged if not math.isnan(t.value)} == {
        "LPN loss and backward pass": (2, "missed"),
        "LPN inference": (1, "met"),
        "LPN peak training memory": (119, "met"),
        "Sampling 512 of 2,048, batch 8": (0.625, "missed"),
        "`lpn` against `pointnet2`: memory": (-96, "met"),
        "`lpn` against `pointnet2`: step": (-75, "missed"),
    }


def test_docs_are_regenerated_from_json(tmp_path, monkeypatch, capsys):
    docs = tmp_path / "docs"
    (docs / "benchmarks").mkdir(parents=True)
    shutil.copy(DOCS / page.PAGE, docs)
    for suite in cases.SUITES:
        network = {"inference": 0.1, "step": 0.3, "backward": 0.2}
        times = network if suite in ("models", "paper") else {"ours": 0.123, "peer": 0.5}
        selected = cases.select(Config(suite), cuda=False)
        found = {case.name: record(times, 77, **case.params) for case in selected}
        (docs / "benchmarks" / f"{suite}.json").write_text(json.dumps(document(suite, found)))
    monkeypatch.chdir(tmp_path)
    assert main(["docs"]) == 0
    text = (docs / page.PAGE).read_text(encoding="utf-8")
    assert text == page.render(docs)
    assert all(part in text for part in ("123 (0%)", "0.246x", "77 MiB", "[6.80]", "[-76%]"))
    pictures = [picture.name for picture in (docs / "images").iterdir()]
    assert len(pictures) == 4
    assert all(f"(images/{name})" in text for name in pictures)
    (docs / "benchmarks" / "io.json").write_text(json.dumps(document("io", {}, quick=True)))
    assert main(["docs"]) == 1
    assert "--quick" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ops", "--only", "nothing"], "--list names them"),
        (["ops", "--only", "("], "no regular expression"),
        (["ops", "--seconds", "0"], "--seconds must be above 0"),
        (["ops", "--data", "absent.ply"], "does not exist"),
        (["opps"], "opps"),
    ],
)
def test_bad_options_get_one_line(arguments, message, capsys):
    assert main(arguments) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert message in line


def test_a_plugins_network_is_measured(tmp_path, capsys):
    plugin, saved = tmp_path / "mine.py", tmp_path / "results.json"
    plugin.write_text(
        "import pointnets\n"
        "@pointnets.register_model\n"
        "def mine(**fields):\n"
        "    return pointnets.create_model('lpn_next_small', **fields)\n",
        encoding="utf-8",
    )
    chosen = ["--plugin", str(plugin), "--model", "mine", "--model-options.neighbors", "4"]
    assert main(["models", *chosen, "--quick", "--device", "cpu", "--json", str(saved)]) == 0
    [(name, found)] = results.load(saved)["cases"].items()
    assert (name, found["status"]) == ("chosen/mine/neighbors=4", "ok")
    assert {"inference", "step"} <= found["seconds"].keys()
    assert main(["ops", *chosen]) == 1
    assert "belongs to the models suite" in capsys.readouterr().err


def test_help_prints_a_percent_sign_once(capsys):
    with pytest.raises(SystemExit):
        main(["ops", "--help"])
    assert "80% of the free memory" in " ".join(capsys.readouterr().out.split())
