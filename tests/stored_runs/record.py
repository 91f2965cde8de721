"""Records small runs on generated data, as fixtures of the current format version.

Run it when the version rises or a kind of run is added. Recorded folders never change.
"""

import contextlib
import shutil
import tempfile
from pathlib import Path

import numpy as np

import pointdata
import pointdata.datasets
from pointinfer.spec import FORMAT_VERSION
from pointtrain import TrainConfig, fit

NEXT = {"widths": [8, 8], "depths": [1, 1], "decoder_widths": [8, 8], "head_width": 8}
LPN = {
    "points": [[32, 16]],
    "radii": [[0.3, 0.5]],
    "sampled_radii": [[0.5, 0.5]],
    "widths": [[[8], [8]]],
    "neighbors": [[8, 8]],
    "global_widths": [8],
    "decoder_widths": [[8], [8]],
    "head_width": 16,
}


def village(seed, count):
    """Ground (2) with flat roofs (6)."""
    rng = np.random.default_rng(seed)
    pos = rng.uniform(0, 1, (count, 3)) * [count**0.5 / 2, count**0.5 / 2, 0.05]
    roof = (pos[:, :2] % 8 < 4).all(axis=1)
    pos[roof, 2] += 4
    intensity = rng.integers(100, 900, count).astype(np.uint16)
    return pointdata.PointCloud(pos, {"label": np.where(roof, 6, 2), "intensity": intensity})


def record(name, cloud, category=None, **options):
    target = Path(__file__).parent / f"format-{FORMAT_VERSION}" / name
    if target.exists():
        return
    run = fit(
        TrainConfig(out=name, steps=80, batch_size=4, learning_rate=0.03, device="cpu", **options)
    )
    shutil.copytree(name, target, ignore=shutil.ignore_patterns("*.png", "tensorboard", ".lock"))
    for file in target.glob("*.json"):  # they name the data by its absolute path
        file.write_text(file.read_text("utf-8").replace(f"{Path.cwd()}/", ""), "utf-8")
    labels, confidence = run.predict(cloud, category=category, confidence=True)
    expected = {"expected": labels, "expected_confidence": confidence}
    pointdata.write(target.with_suffix(".npz"), cloud.with_fields(expected))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        pointdata.write("tiles/village.ply", village(0, 4000))
        scans = {"data": "tiles", "data_options": {"points": 256}}
        for name, upright in (("scans", False), ("scenes", True)):
            fields = {**NEXT, "upright": upright}
            record(name, village(1, 600), model="lpn_next", model_options=fields, **scans)
        demo = pointdata.datasets.open_dataset(None)
        shape = demo.load(demo.splits["test"][0])
        normals = dict(zip(demo.schema.feature_names, shape.features[:400].T, strict=True))
        cloud = pointdata.PointCloud(shape.pos[:400].astype(float), normals)
        category = next(iter(demo.schema.categories))
        record(
            "shapes", cloud, category, model="lpn", model_options=LPN, data_options={"points": 400}
        )
