import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pointdata import transforms as T
from pointdata.batch import collate
from pointdata.datasets import Sample, ScanFraming, Schema
from pointdata.datasets.scans.cells import cell_type
from pointdata.datasets.scans.inputs import feature_names
from pointdata.errors import DataError

AWAY_FROM_THE_LEVEL = st.floats(-2, 4.9) | st.floats(5.1, 40)


def framing_of(grid, **fields):
    return ScanFraming(grid, 150 * grid, 512, **{"inputs": ("height",), **fields})


def lift_of(framing):
    schema = Schema(("a",), (0,), feature_names(framing.inputs))
    steps = T.augmentation(schema, framing, "modern").transforms
    return next((step for step in steps if isinstance(step, T.Lift)), None)


def pole(framing, heights):
    """Points at these heights, in metres, above one place on the ground at z = 0."""
    cells = np.zeros(len(heights), cell_type(framing.inputs))
    cells["heights"] = np.column_stack([heights, heights - np.min(heights)]) / framing.grid
    pos = np.outer(heights, [0, 0, 2 / framing.size]).astype(np.float32)
    return Sample(pos, framing.features(cells), np.zeros(len(heights), int))


@given(st.lists(AWAY_FROM_THE_LEVEL, min_size=1, max_size=8), st.integers(0, 100))
def test_features_are_those_of_a_scan_of_the_lifted_scene(heights, seed):
    framing = framing_of(0.14)
    batch = collate([pole(framing, heights)] * 4, size=10)
    result = lift_of(framing)(batch, torch.Generator().manual_seed(seed))
    raised = result.pos[:, : len(heights), 2].numpy() * framing.size / 2
    expected = collate([pole(framing, z) for z in raised], size=10)
    torch.testing.assert_close(result.features, expected.features, atol=5e-3, rtol=0)
    torch.testing.assert_close(result.pos, expected.pos)


@pytest.mark.parametrize(("grid", "level"), [(0.05, 5), (0.14, 5), (0.5, 10)])
def test_what_is_over_five_metres_and_twenty_cells_rises_as_one(grid, level):
    framing = framing_of(grid)
    batch = collate([pole(framing, level * np.array([0, 0.5, 0.99, 1.01, 2]))] * 2000)
    result = lift_of(framing)(batch, torch.Generator().manual_seed(0))
    rise = (result.pos - batch.pos)[..., 2] * framing.size / 2 / level
    assert not rise[:, :3].any()
    torch.testing.assert_close(rise[:, 3], rise[:, 4])
    spread = rise[:, 4].quantile(torch.tensor([0, 0.45, 0.75, 1]))
    assert spread.tolist() == pytest.approx([0, 0, 1.5, 3], rel=0.1)


def test_a_bird_stays_near_its_crop():
    framing = framing_of(0.14)
    bird = pole(framing, [0, 1, 2, 3000])
    bird.pos[3, 2] = 1.2  # as a framing draws it in
    result = lift_of(framing)(collate([bird] * 100), torch.Generator().manual_seed(0))
    assert result.pos.abs().max() < 3
    assert result.features[..., 0].max() == 4


def test_objects_rooms_in_millimetres_and_scenes_without_heights_are_not_lifted():
    assert lift_of(framing_of(20)) is None
    assert lift_of(framing_of(0.14, objects=True)) is None
    assert lift_of(framing_of(0.14, inputs=("color",))) is None


@pytest.mark.parametrize("fields", [((), 1, 1, 1), ((0, 1, 2), 0, 1, 1), ((0, 1, 2), 1, -1, 1)])
def test_bad_settings_are_refused(fields):
    with pytest.raises(DataError, match="needs the columns"):
        T.Lift(*fields)
