import shutil
import signal
from dataclasses import replace
from pathlib import Path

import laspy
import numpy as np
import pytest

import pointdata
import pointinfer
from lpn_predict.cli import main
from pointdata import DataError, PointCloud, Source
from pointinfer import output
from pointtrain import TrainConfig, fit

FOOT = 0.3048006096012192


@pytest.fixture(scope="module")
def new(scene):
    return scene(7)


@pytest.fixture(scope="module")
def labels(run, new):
    return run.predict(new)


@pytest.fixture
def predict(run):
    return lambda *args: main([str(run.folder), *map(str, args)])


def without(cloud, *names):
    return replace(cloud, fields={k: v for k, v in cloud.fields.items() if k not in names})


def test_labels_are_the_users_codes_and_mostly_right(run, new, labels):
    assert set(labels) == {2, 6, 64}
    assert np.mean(labels == new.labels()) > 0.95
    again, confidence = run.predict(without(new, "classification"), confidence=True)
    assert np.array_equal(again, labels)
    assert 1 / 3 <= confidence.min() < confidence.max() <= 1
    assert np.mean(run.predict(new, votes=3) == new.labels()) > 0.95


def test_order_duplicates_and_nan_rows(run, new, labels):
    rows = np.random.default_rng(0).permutation(np.tile(np.arange(len(new)), 2))
    assert np.array_equal(run.predict(new[rows]), labels[rows])
    holed = new[np.r_[0, 1, np.arange(len(new))]]
    holed.pos[0, 2], holed.pos[1, 0] = np.nan, np.inf
    assert np.array_equal(run.predict(holed), [-1, -1, *labels])
    assert run.predict(new[:1]).shape == (1,)
    assert run.predict(new[:0]).shape == (0,)
    assert run.predict(holed[:2]).tolist() == [-1, -1]


def test_place_units_and_colour_depth_change_nothing(run, new):
    expected = run.predict(new, confidence=True)
    feet = PointCloud(new.pos / FOOT, new.fields, Source(crs_text="EPSG:2263"))
    deep = [{c: new.fields[c] * k for c in ("red", "green", "blue")} for k in (256, 257)]
    moved = replace(new, pos=new.pos + np.array([500000, 5000000, 0]))
    for same in (moved, feet, *map(new.with_fields, deep)):
        assert np.array_equal(run.predict(same, confidence=True), expected)


def test_a_file_unlike_the_training_data_is_refused(run, new, labels):
    millimetres = PointCloud(new.pos * 1000, new.fields)
    loud = new.with_fields({"intensity": new.fields["intensity"] * 60})
    black = new.with_fields(dict.fromkeys(("red", "green", "blue"), np.zeros(len(new))))
    for cloud, cause in (
        (millimetres, "apart.*--unit"),
        (loud, "intensity runs from"),
        (without(new, "intensity"), "intensity, missing"),
        (black, "color, missing"),
    ):
        with pytest.raises(DataError, match=f"{cause}.*--allow-mismatch"):
            run.predict(cloud)
    assert np.array_equal(run.predict(millimetres, unit=0.001), labels)
    assert np.mean(run.predict(without(new, "intensity"), allow_mismatch=True) == labels) > 0.9


@pytest.mark.parametrize("suffix", ["laz", "ply", "pcd", "csv", "npz", "h5", "npy"])
def test_files_keep_their_fields_and_earlier_labels(run, new, labels, suffix):
    pointdata.write(f"in.{suffix}", new.with_fields({"time": np.linspace(1e9, 2e9, len(new))}))
    before = pointdata.read(f"in.{suffix}")
    after = pointdata.read(run.predict_file(f"in.{suffix}", f"out.{suffix}", confidence=True))
    assert np.array_equal(after.labels(), labels)
    assert np.array_equal(after.fields["original_classification"], new.labels())
    assert np.array_equal(after.pos, before.pos)
    assert after.source.crs == before.source.crs
    assert after.fields["confidence"].min() >= 1 / 3
    for name in before.fields.keys() - {"classification"}:
        assert np.array_equal(after.fields[name], before.fields[name])
    twice = pointdata.read(run.predict_file(f"out.{suffix}", f"twice.{suffix}"))
    assert np.array_equal(twice.fields["original_classification"], new.labels())


def test_code_64_upgrades_las_1_2_field_by_field(run, new, labels):
    header = laspy.LasHeader(point_format=3, version="1.2")
    header.scales, header.offsets = [0.01] * 3, [10, 20, 0]
    header.vlrs.append(laspy.VLR("maker", 7, "note", b"kept"))
    las = laspy.LasData(header)
    las.x, las.y, las.z = new.pos.T
    for name in ("intensity", "red", "green", "blue"):
        las[name] = new.fields[name]
    las.scan_angle_rank, las.gps_time = np.arange(len(new)) % 60 - 30, np.arange(len(new))
    las.write("old.las")
    out = laspy.read(run.predict_file("old.las", "new.las"))
    assert (str(out.header.version), out.header.point_format.id) == ("1.4", 7)
    assert np.array_equal(out.classification, labels)
    assert not list(out.point_format.extra_dimension_names)
    assert np.abs(out.scan_angle * 0.006 - las.scan_angle_rank).max() < 0.004
    for name in ("X", "Y", "Z", "intensity", "red", "gps_time"):
        assert np.array_equal(out[name], las[name])
    assert [record.record_data for record in out.header.vlrs if record.user_id == "maker"] == [
        b"kept"
    ]


def test_what_is_left_out_is_named(predict, new, capsys):
    holed = PointCloud(new.pos.copy(), {**new.fields, "note": np.full(len(new), "a")})
    holed.pos[:3] = np.nan
    pointdata.write("in/a.csv", holed)
    Path("in/failed.csv").write_text("<html>Not found</html>")
    assert predict("in", "--out", "out", "--format", "laz", "--allow-loss") == 0
    said = "".join(capsys.readouterr())
    assert "1 text file(s) without points: failed.csv" in said
    assert said.count("without the field 'note'") == said.count("coordinates are NaN") == 1
    assert f"a.laz: {len(pointdata.read('out/a.laz')):,} points" in said


def test_a_headerless_file_that_lacks_an_input_is_told_to_name_its_columns(run, new):
    np.savetxt("a.xyz", np.column_stack([new.pos, new.fields["intensity"]]))
    with pytest.raises(DataError, match="name its columns with --columns"):
        run.predict("a.xyz")


def test_faces_and_nan_rows_stay_or_their_loss_is_refused(run, new, monkeypatch):
    faces = {"face": {"vertex_indices": np.array([[0, 1, 2], [2, 3, 4]], np.int32)}}
    mesh = PointCloud(new.pos.copy(), new.fields, Source(elements=faces))
    pointdata.write("mesh.ply", mesh)
    assert pointdata.read(run.predict_file("mesh.ply", "a.ply")).source.faces.shape == (2, 3)
    mesh.pos[5] = np.nan
    pointdata.write("holed.ply", mesh[:])
    holed = pointdata.read(run.predict_file("holed.ply", "b.ply")).labels()
    assert np.flatnonzero(holed < 0).tolist() == [5]
    assert len(pointdata.read(run.predict_file("mesh.ply", "c.laz", allow_loss=True))) == len(new)
    monkeypatch.setattr(output.Labeller, "label", None)  # refused before any work
    for source, target in (("mesh.ply", "d.laz"), ("holed.ply", "d.laz"), ("holed.ply", "d.bin")):
        with pytest.raises(DataError, match="--allow-loss"):
            run.predict_file(source, target)
        assert not Path(target).exists()


@pytest.mark.parametrize(
    ("suffix", "nothing"), [("las", 0), ("ply", -1), ("csv", np.nan), ("csv", 0)]
)
def test_keep_labels_fills_only_the_gaps(predict, new, labels, suffix, nothing):
    kept = np.arange(len(new)) % 3 == 0
    pointdata.write(f"a.{suffix}", new.with_fields({"classification": np.where(kept, 17, nothing)}))
    assert predict(f"a.{suffix}", "--out", f"b.{suffix}", "--keep-labels") == 0
    assert np.array_equal(pointdata.read(f"b.{suffix}").labels(), np.where(kept, 17, labels))


def test_keep_labels_says_when_it_fills_nothing(predict, new, labels, capsys):
    pointdata.write("a.csv", new.with_fields({"classification": np.ones(len(new), int)}))
    assert predict("a.csv", "--out", "b.csv", "--keep-labels") == 0
    assert "fills in none" in capsys.readouterr().err
    assert predict("a.csv", "--out", "c.csv", "--keep-labels", "--code-1", "unlabelled") == 0
    assert np.array_equal(pointdata.read("c.csv").labels(), labels)


@pytest.mark.parametrize("field", ["species", "guess"])
def test_a_classification_beside_the_labels_survives_in_las(predict, new, labels, field):
    nine = np.full(len(new), 9)
    pointdata.write("a.ply", new.with_fields({"classification": nine, "species": nine + 1}))
    assert predict("a.ply", "--out", "a.las", "--label-field", field) == 0
    out = laspy.read("a.las")
    assert np.array_equal(out.classification, nine)
    assert np.array_equal(out[field], labels)


@pytest.mark.parametrize("crs", ["EPSG:4978", None])
def test_earth_centred_coordinates_are_refused(run, new, crs):
    pos = new.pos + np.array([4157000, 671000, 4775000])
    pointdata.write("a.las", PointCloud(pos, new.fields, Source(crs_text=crs)))
    with pytest.raises(DataError, match=r"Earth-centred.*reproject"):
        run.predict("a.las")


def test_a_small_object_in_other_units_is_refused(train, folder, scene):
    small = {f"{i}.ply": scene(i, side=8, crs=None) for i in range(8)}
    run, cloud = train(folder(small), "objects"), small["0.ply"]
    assert len(run.predict(cloud[::4])) == 96
    for factor in (1000, 0.001):
        with pytest.raises(DataError, match=r"apart.*--unit"):
            run.predict(replace(cloud, pos=cloud.pos * factor))


def test_a_mistyped_folder_is_named(predict, capsys):
    assert predict("tiels", "--out", "out") == 1
    assert "tiels: no such file or folder" in capsys.readouterr().err


def test_other_labels_reach_the_classification_of_a_las(run, scene):
    pointdata.write("a.ply", cloud := scene(7, field="label"))
    out = pointdata.read(run.predict_file("a.ply", "a.laz"))
    assert out.label_field() == "classification"
    assert np.array_equal(out.fields["original_label"], cloud.labels())


def test_nothing_is_overwritten_unasked_and_an_input_never(predict, new, capsys):
    pointdata.write("in/a.laz", new)
    Path("b.laz").write_bytes(b"mine")
    source = Path("in/a.laz").read_bytes()
    assert predict("in/a.laz", "--out", "b.laz") == 1
    assert "--overwrite" in capsys.readouterr().err
    assert Path("b.laz").read_bytes() == b"mine"
    for paths in (("in/a.laz", "in/../in/a.laz"), ("in", "in"), ("in/a.laz", "in")):
        assert predict(paths[0], "--out", paths[1], "--overwrite") == 1
        assert "never overwritten" in capsys.readouterr().err
    assert Path("in/a.laz").read_bytes() == source
    assert predict("in/a.laz", "--out", "b.laz", "--overwrite") == 0
    assert len(pointdata.read("b.laz")) == len(new)


def test_folders_are_mirrored_resumed_and_survive_a_bad_file(
    predict, folder, new, capsys, monkeypatch
):
    root = folder({"a.laz": new, "deep/er/b.ply": new, "z.laz": new})
    (root / "bad.las").write_bytes(b"LASF" + bytes(50))
    out, write = root / "out", pointdata.Writer.write

    def interrupted(self, chunk):
        write(self, chunk)
        if self._output.path == out / "z.laz":
            raise KeyboardInterrupt

    def written():
        return {p.relative_to(out).as_posix(): p.stat().st_mtime_ns for p in out.rglob("*.*")}

    with monkeypatch.context() as patch:
        patch.setattr(pointdata.Writer, "write", interrupted)
        assert predict(root, "--out", out) == 130
    first = written()
    assert first.keys() == {"a.laz", "deep/er/b.ply"}
    (out / ".z.0123abcd.tmp.laz").write_bytes(b"left by a kill")
    assert predict(root, "--out", out) == 1
    assert "bad.las" in capsys.readouterr().err.splitlines()[-1]
    assert written() == {**first, "z.laz": written()["z.laz"]}
    (root / "bad.las").unlink()
    assert predict(root, "--out", out) == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_job_even_if_a_library_disguises_it(
    predict, folder, new, monkeypatch, number
):
    root = folder({"a.laz": new, "b.ply": new})

    def disguising(self, points):
        try:
            signal.raise_signal(number)
        except KeyboardInterrupt:
            raise RuntimeError("IoError: Failed to call write") from None

    monkeypatch.setattr(laspy.LasWriter, "write_points", disguising)
    assert predict(root, "--out", "out", "--allow-loss") == 130
    assert not list(Path("out").iterdir())


def test_two_inputs_never_share_an_output(predict, folder, new, capsys):
    root = folder({"a.laz": new, "a.ply": new})
    assert predict(root, "--out", "out", "--format", "laz") == 1
    assert "would share" in capsys.readouterr().err


def test_adjacent_files_in_one_crs_give_context(predict, run, folder, scene):
    """A file that holds nothing but roof shows no ground by itself."""
    cloud = scene(3, side=30)
    x, y = cloud.pos[:, :2].T
    roof = cloud.pos[(cloud.labels() == 6) & (np.abs(x - 15) < 6) & (np.abs(y - 15) < 6)]
    middle = roof[np.abs(roof - np.median(roof, axis=0)).sum(axis=1).argmin()]
    inner = (cloud.labels() == 6) & (np.abs(x - middle[0]) < 5) & (np.abs(y - middle[1]) < 5)
    edge = cloud.pos[inner, 0].max()
    parts = {"roof.laz": cloud[inner], "rest.laz": cloud[x > edge]}
    shares = []
    for name, crs in (("same", "EPSG:25832"), ("other", "EPSG:25833")):
        parts["rest.laz"].source = Source(crs_text=crs)
        assert predict(folder(parts, name), "--out", f"{name}-out") == 0
        shares.append(np.mean(pointdata.read(f"{name}-out/roof.laz").labels() == 6))
    assert shares[0] > 0.8
    assert shares[1] == np.mean(run.predict(parts["roof.laz"]) == 6) < 0.2


def test_a_moved_run_needs_no_data_or_cache(run, new, labels):
    moved = pointinfer.load(shutil.copytree(run.folder, "moved"), device="cpu")
    assert np.array_equal(moved.predict(new), labels)
    assert not Path("cache").exists()


def test_a_preview_holds_thinned_points_with_both_labels(run, new, labels):
    pointdata.write("a.ply", new)
    preview = pointinfer.Preview(points=500)
    run.predict_file("a.ply", "b.ply", watch=preview)
    pos, predicted, truth, _ = preview.clouds["a.ply"]
    rows = [np.flatnonzero((new.pos == point).all(axis=1))[0] for point in pos]
    codes = np.array(run.spec.schema.class_codes)
    assert (len(rows), preview.counts) == (500, {"a.ply": len(new)})
    assert np.array_equal([codes[predicted], codes[truth]], [labels[rows], new.labels()[rows]])


def test_a_run_on_shapes_needs_and_obeys_the_category(capsys):
    run = fit(TrainConfig(out="shapes", model="lpn_next", steps=1, batch_size=2, device="cpu"))
    name, parts = list(run.spec.schema.categories.items())[1]
    codes = [run.spec.schema.class_codes[part] for part in parts]
    pos = np.random.default_rng(0).normal(size=(300, 3))
    pointdata.write(
        "a.ply", cloud := PointCloud(pos, {"normals": pos / 4, "label": np.full(300, codes[0])})
    )
    assert main(["shapes", "a.ply", "--out", "b.ply"]) == 1
    assert "--category" in capsys.readouterr().err
    assert main(["shapes", "a.ply", "--out", "b.ply", "--category", name.upper()]) == 0
    labels = pointdata.read("b.ply").labels()
    assert set(labels) <= set(codes)
    assert np.array_equal(run.predict(cloud, category=name), labels)
    with pytest.raises(DataError, match="normals, missing"):
        run.predict(pos, category=name)
    assert pointinfer.evaluate(run, "a.ply", category=name).accuracy == np.mean(labels == codes[0])
    other = next(iter(run.spec.schema.categories))
    with pytest.raises(pointinfer.RunError, match=rf"a\.ply has label {codes[0]} .* {other}"):
        pointinfer.evaluate(run, "a.ply", category=other)


def test_a_run_on_scannet_labels_a_room_as_its_evaluation_does(scene):
    Path("rooms").mkdir()
    for i in range(2):
        cloud = scene(i, side=3, density=100, crs=None)
        cloud.pos += np.random.default_rng(i).uniform(0, 0.01, cloud.pos.shape)
        np.save(f"rooms/scene000{i}_00_vert.npy", np.column_stack([cloud.pos, cloud.find("color")]))
        np.save(f"rooms/scene000{i}_00_sem_label.npy", np.where(cloud.pos[:, 0] > 1, 2, 5))
    options = {"model": "lpn_next", "steps": 1, "batch_size": 2, "data_options": {"points": 256}}
    run = fit(TrainConfig(data="rooms", out="run", device="cpu", **options))
    preview = pointinfer.Preview()
    pointinfer.evaluate(run, watch=preview)
    [(name, shown)] = preview.clouds.items()
    labels = run.predict(f"rooms/{name}_vert.npy")
    assert np.mean(labels == np.array(run.spec.schema.class_codes)[shown.predicted]) > 0.99
    room = pointdata.read(f"rooms/{name}_vert.npy")
    moved = replace(room, pos=room.pos + np.array([500000, 5000000, 0]))
    assert np.array_equal(run.predict(moved), labels)
