import logging
from dataclasses import replace

import numpy as np
import pytest
import torch

import pointdata
from pointdata.datasets import DataOptions, open_dataset
from pointdata.datasets.scans import simulated
from pointdata.errors import DataError
from pointinfer.errors import RunError
from pointtrain import TrainConfig, fit, fitting, mixing, planning
from pointtrain.recipes import SCANS
from pointtrain.schedule import Schedule
from pointtrain.step import Stepper

SIZES = {"points": 1024, "grid_size": 0.2, "crop_size": 10}
SMALL = {"widths": [16, 16], "depths": [1, 1], "decoder_widths": [16, 16], "head_width": 16}


@pytest.fixture(autouse=True)
def few_tiles(monkeypatch):
    monkeypatch.setattr(simulated, "TILES", 2)
    monkeypatch.setattr(fitting, "draw_predictions", lambda *args: None)


@pytest.fixture
def survey(scene):
    """Writes a level scan whose plants are divided at `cuts`, with its codes changed by `swap`."""

    def write(name="a.laz", cuts=(0.5, 1.5), swap=None, **extra):
        cloud, rng = scene(side=40), np.random.default_rng(0)
        codes, count = cloud.labels().copy(), len(cloud)
        plant = codes == 64
        z = np.where(plant, rng.uniform(0.15, 8, count), 5.0 * (codes == 6)).round(2)
        codes[plant] = 3 + np.digitize(z[plant], cuts)
        fields = {
            "classification": np.uint8([(swap or {}).get(code, code) for code in codes]),
            "intensity": cloud.fields["intensity"],
            "return_number": np.ones(count, np.uint8),
            "number_of_returns": rng.integers(1, 3, count).astype(np.uint8),
            **{field: cloud.fields[field] for field in extra},
        }
        pos = np.column_stack([cloud.pos[:, :2], z])
        pointdata.write(name, replace(cloud, pos=pos, fields=fields))
        return name

    return write


def config(data="a.laz", options=None, **settings):
    return TrainConfig(
        data=data, model_options=SMALL, data_options={**SIZES, **(options or {})}, **settings
    )


def crops(path, **options):
    """The codes and heights of the points in some simulated crops."""
    real = open_dataset(path, DataOptions(**SIZES, **options))
    simulation = simulated.Simulation(real, real.splits["train"])
    drawn = [simulation.draw(np.random.default_rng(seed)) for seed in range(40)]
    assert {crop.features.shape[1] for crop in drawn} == {len(real.schema.feature_names)}
    labels = np.concatenate([crop.labels for crop in drawn])
    column = real.schema.feature_names.index("height")
    height = np.concatenate([crop.features[:, column] for crop in drawn]) * real.framing.size / 2
    return np.array([*real.schema.class_codes, -1])[labels], height


@pytest.mark.parametrize("cuts", [(0.5, 1.5), (2, 5)])
def test_simulated_plants_are_divided_where_the_real_ones_are(survey, cuts):
    codes, height = crops(survey(cuts=cuts))
    assert set(codes) == {-1, 2, 3, 4, 5, 6}  # cars and walls have no class here
    assert np.quantile(height[codes == 4], [0.03, 0.97]) == pytest.approx(cuts, abs=0.3)


def test_simulated_classes_follow_merges_and_missing_classes(survey):
    assert set(crops(survey(), merge="5+3+4")[0]) == {-1, 2, 5, 6}
    codes, height = crops(survey("b.laz", cuts=(1, 3), swap={3: 1, 4: 1}))
    assert set(codes) == {-1, 1, 2, 5, 6}
    assert np.quantile(height[codes == 5], 0.01) == pytest.approx(3, abs=0.4)


@pytest.mark.parametrize(
    ("written", "options", "reason"),
    [
        ({"name": "a.ply"}, {}, "LAS's classification"),
        ({"red": 1, "green": 1, "blue": 1}, {}, "inputs must be"),
        ({}, {"inputs": "intensity,height"}, "inputs must be"),
        ({}, {"grid_size": 0.5}, "grid must be"),
        ({}, {"crop_size": 100}, "cells across"),
        ({}, {"points": 64}, "at most 50 crops of 64"),
        ({"swap": {2: 5, 5: 2}}, {}, "heights of codes"),
        ({"swap": {3: 5, 5: 3}}, {}, "heights of codes"),
        ({"swap": {3: 6, 6: 9}}, {}, "heights of codes"),
        ({"swap": {2: 11}}, {}, "codes must include"),
        ({"swap": {3: 1, 4: 1, 5: 1}}, {}, "codes must include"),
    ],
)
def test_other_data_is_not_simulated_and_asking_names_the_reason(survey, written, options, reason):
    timed = config(survey(**written), options, minutes=20)
    assert not planning.plan(timed, planning.open_data(timed, None), []).training.settings[
        "simulate"
    ]
    with pytest.raises(RunError, match=f"cannot --simulate: .*{reason}"):
        fit(replace(timed, simulate=True))


@pytest.mark.parametrize(
    ("swap", "options"),
    [
        ({5: 1}, {}),
        ({}, {"ignore": "5"}),
        ({}, {"ignore": "3"}),
        ({}, {"merge": "6+3"}),
        ({}, {"merge": "2+5"}),
    ],
)
def test_a_layer_keeps_its_heights_whatever_becomes_of_the_others(survey, swap, options):
    codes, height = crops(survey(swap=swap), **options)
    assert np.quantile(height[codes == 4], [0.03, 0.97]) == pytest.approx((0.5, 1.5), abs=0.3)


def test_cached_tiles_are_never_taken_for_data_and_a_damaged_one_says_what_to_do(survey, tmp_path):
    crops(survey())
    assert pointdata.list_files(tmp_path) == [tmp_path / "a.laz"]
    tile = next(tmp_path.rglob("1.laz"))
    tile.write_bytes(tile.read_bytes()[:10_000])
    with pytest.raises(DataError, match="to have its tiles made again"):
        crops("a.laz")


def test_shapes_cannot_be_simulated():
    with pytest.raises(RunError, match="for airborne scans"):
        fit(TrainConfig(steps=1, simulate=True))


@pytest.mark.parametrize(
    ("settings", "simulate", "steps"),
    [
        ({"minutes": 20}, True, 1800),
        ({"minutes": 20, "simulate": False}, False, 300),
        ({}, False, 300),
        ({"steps": 2000}, False, 2000),
        ({"steps": 2000, "simulate": True}, True, 2000),
    ],
)
def test_by_default_only_minutes_are_filled_by_simulation(survey, settings, simulate, steps):
    wanted = config(survey(), **settings)
    training = planning.plan(wanted, planning.open_data(wanted, None), []).training
    assert (training.settings["simulate"], training.steps) == (simulate, steps)


@pytest.mark.parametrize(
    ("fitting_steps", "simulate", "opening", "steps"),
    [(2, False, 0, 2), (5, False, 0, 3), (6, True, 0, 6), (8, True, 2, 8), (99, True, 12, 18)],
)
def test_a_short_budget_goes_to_real_crops(
    survey, monkeypatch, caplog, fitting_steps, simulate, opening, steps
):
    for module in (planning, mixing):
        monkeypatch.setattr(module, "useful_steps", lambda crops, batch_size: 3)
    monkeypatch.setattr(fitting, "_steps_within", lambda _, most, *args: min(most, fitting_steps))
    with caplog.at_level(logging.INFO):
        run = fit(config(survey(), minutes=1))
    assert (run.spec.training.settings["simulate"], run.step) == (simulate, steps)
    assert run.spec.training.settings["opening"] == opening
    assert ("Simulated airborne tiles" in caplog.text) == simulate
    assert caplog.text.count("Labels in") == 1


@pytest.mark.parametrize("batch_size", [1, 3, 4])
@pytest.mark.parametrize(
    ("stretch", "init", "opening", "real"),
    [(1, None, 0, 1 / 2), (6, None, 4, 1 / 2), (12, None, 9, 1 / 3), (9, "earlier", 0, 1 / 4)],
)
def test_simulated_crops_open_and_real_ones_end(survey, batch_size, stretch, init, opening, real):
    useful = 1200 // batch_size
    wanted = config(survey(), steps=stretch * useful, batch_size=batch_size, simulate=True)
    spec = planning.plan(wanted, dataset := planning.open_data(wanted, None), [])
    spec = replace(spec, training=replace(spec.training, init=init))
    mix = mixing.Mix(dataset, mixing.with_simulation_planned(spec, dataset, optional=False))
    slots = range(batch_size)
    made_up = np.array([[mix.simulates(i, j) for j in slots] for i in range(wanted.steps)])
    assert made_up[: opening * useful].all()
    shares = [1 - part.mean() for part in np.split(made_up[opening * useful :], 20)]
    assert shares[:17] == pytest.approx([real] * 17, abs=0.02)
    assert shares[17:] == [1, 1, 1]


@pytest.mark.parametrize(("opening", "peak"), [(0, 1), (700, 0.6)])
def test_the_schedule_runs_again_after_the_opening_and_over_the_last_steps(opening, peak):
    def rates(settings, steps):
        return np.array([Schedule(settings, steps, 16).learning_rate(i) for i in range(steps)])

    expected = [rates(SCANS, opening), rates(SCANS, 440) * peak, rates(SCANS, 60) / 10]
    settings = replace(SCANS, simulate=True, opening=opening)
    assert rates(settings, opening + 500) == pytest.approx(np.concatenate(expected))


def test_a_resumed_run_simulates_as_an_unbroken_one(survey, monkeypatch, tmp_path):
    monkeypatch.setattr(mixing, "useful_steps", lambda crops, batch_size: 1)
    wanted = config(survey(), steps=6, simulate=True, checkpoint_minutes=0)
    whole, plain = fit(wanted), fit(replace(wanted, simulate=False))
    step = Stepper.__call__
    with monkeypatch.context() as patch:
        patch.setattr(Stepper, "__call__", lambda s, i, x: step(s, i, x) if i < 2 else 1 / 0)
        with pytest.raises(ZeroDivisionError):
            fit(replace(wanted, out="broken"))
    monkeypatch.setenv("LPN_CACHE", str(tmp_path / "another cache"))
    resumed = fit(TrainConfig(out="broken", resume=True))
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)
    assert not torch.equal(plain.model.head.output.weight, whole.model.head.output.weight)
    assert whole.spec.data == plain.spec.data
