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


def framing_of(grid, **fields):
    return ScanFraming(grid, 150 * grid, 512, **{"inputs": ("height",), **fields})


def stretch_of(framing):
    schema = Schema(("a",), (0,), feature_names(framing.inputs))
    steps = T.augmentation(schema, framing, "modern").transforms
    return next((step for step in steps if isinstance(step, T.StretchHeights)), None)


def pole(framing, heights):
    """Points at these heights, in metres, over ground at z = 0."""
    cells = np.zeros(len(heights), cell_type(framing.inputs))
    cells["heights"] = np.array(heights)[:, None] / framing.grid
    pos = np.outer(heights, [0, 0, 2 / framing.size]).astype(np.float32)
    return Sample(pos, framing.features(cells), np.zeros(len(heights), int))


@given(st.lists(st.floats(-2, 18), min_size=1, max_size=8), st.integers(0, 100))
def test_features_are_those_of_a_scan_of_the_stretched_scene(heights, seed):
    framing = framing_of(0.14)
    batch = collate([pole(framing, heights)], size=10)
    result = stretch_of(framing)(batch, torch.Generator().manual_seed(seed))
    raised = result.pos[0, : len(heights), 2].numpy() * framing.size / 2
    expected = collate([pole(framing, raised)], size=10)
    torch.testing.assert_close(result.features, expected.features, atol=5e-3, rtol=0)
    torch.testing.assert_close(result.pos, expected.pos)


@pytest.mark.parametrize(("grid", "knee"), [(0.05, 3), (0.14, 3), (0.5, 10), (140, 2800)])
def test_only_what_is_over_three_metres_and_twenty_cells_moves(grid, knee):
    framing = framing_of(grid)
    batch = collate([pole(framing, knee * np.array([0, 0.5, 0.99, 1.5, 2]))] * 2000)
    z = stretch_of(framing)(batch, torch.Generator().manual_seed(0)).pos[..., 2]
    assert z[:, :3].equal(batch.pos[:, :3, 2])
    factor = z[:, 3:] * framing.size / 2 / knee - 1
    torch.testing.assert_close(2 * factor[:, 0], factor[:, 1], atol=5e-3, rtol=0)
    spread = factor[:, 1].quantile(torch.tensor([0, 0.5, 1]))
    assert spread.tolist() == pytest.approx([1 / 2.2, 1, 2.2], rel=0.05)


def test_a_bird_stays_near_its_crop():
    framing = framing_of(0.14)
    bird = pole(framing, [0, 1, 2, 3000])
    bird.pos[3, 2] = 1.2  # as a framing draws it in
    result = stretch_of(framing)(collate([bird] * 100), torch.Generator().manual_seed(0))
    assert result.pos.abs().max() < 6
    assert result.features[..., 0].max() == 4


def test_normals_stay_square_to_a_stretched_roof():
    pos = np.float32([[0, 0, 0], [0.1, 0, 0.1], [1, 0, 1], [2, 0, 2]])
    features = np.column_stack([np.tile([-(0.5**0.5), 0, 0.5**0.5], (4, 1)), pos[:, [2, 2, 2]]])
    batch = collate([Sample(pos, np.float32(features), np.zeros(4, int))] * 20)
    stretch = T.StretchHeights((3, 4, 5), 0.5, normals=(0, 1, 2))
    result = stretch(batch, torch.Generator().manual_seed(0))
    slopes = result.pos[:, 1::2] - result.pos[:, ::2]
    assert (slopes * result.features[:, ::2, :3]).sum(2).abs().max() < 1e-5
    assert slopes[:, 1, 2].std() > 0.1


def test_objects_and_scenes_without_heights_are_not_stretched():
    assert stretch_of(framing_of(0.14, objects=True)) is None
    assert stretch_of(framing_of(0.14, inputs=("color",))) is None


@pytest.mark.parametrize("fields", [((), 1), ((0, 1, 2), 0), ((0, 1, 2), 1, 0.5)])
def test_bad_settings_are_refused(fields):
    with pytest.raises(DataError, match="needs the columns"):
        T.StretchHeights(*fields)
