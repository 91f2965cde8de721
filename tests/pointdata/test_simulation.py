import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.interpolate import LinearNDInterpolator

from pointdata.simulation.buildings import Buildings
from pointdata.simulation.flight import fly
from pointdata.simulation.forms import block, foliage, rectangle
from pointdata.simulation.plants import Plants
from pointdata.simulation.surfaces import BUILDING, GROUND, OTHER, VEGETATION, Surfaces
from pointdata.simulation.tile import CELLS_ACROSS, simulate_tile, surveyed_heights, surveyed_kinds
from pointdata.simulation.town import Town

STEP = 0.04


def roof_over_ground(height):
    ground = block(30, 30, 0.0, STEP, base=None)
    roof = block(6, 6, height, STEP, base=None)
    kind = np.repeat(np.uint8([GROUND, BUILDING]), [len(ground), len(roof)])
    pos = np.concatenate([ground, roof]).astype(np.float32)
    return Surfaces(pos, kind, np.ones(len(pos), np.float32))


@settings(max_examples=6, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.floats(0, 0.5), st.floats(3, 8))
def test_a_roof_casts_its_shadow_and_splits_pulses_only_at_its_edge(seed, tilt, height):
    echoes = fly(np.random.default_rng(seed), roof_over_ground(height), tilt, 0.25, 0.08)
    on_roof = echoes.kind == BUILDING
    assert np.abs(echoes.pos[:, 2] - height * on_roof).max() < 0.15
    from_middle = np.abs(echoes.pos[:, :2]).max(axis=1)
    assert from_middle[on_roof].max() < 3.25
    split = echoes.total == 2
    assert split.sum() > 20
    assert from_middle[split & on_roof].min() > 2.7
    assert (echoes.number[split] == np.where(on_roof[split], 1, 2)).all()
    assert np.median(echoes.energy[~split]) == pytest.approx(1, abs=0.02)
    assert echoes.energy[split].mean() == pytest.approx(0.5, abs=0.08)
    # The ground's middle is where the roof's would be, had the shadow not been cut out of it.
    ground = echoes.pos[~on_roof & ~split & (from_middle < 10), :2]
    shift = np.linalg.norm(ground.mean(axis=0)) * (20**2 - 6**2) / 6**2
    assert shift == pytest.approx(height * np.tan(tilt), abs=0.6)


@pytest.mark.parametrize(("height", "splits"), [(0.4, False), (1, True)])
def test_surfaces_close_in_range_give_one_echo(height, splits):
    echoes = fly(np.random.default_rng(0), roof_over_ground(height), 0, 0.25, 0.08)
    between = (echoes.pos[:, 2] > 0.12) & (echoes.pos[:, 2] < height - 0.12)
    assert ((echoes.total > 1).any(), between.any()) == (splits, not splits)


@pytest.mark.parametrize(
    ("cover", "porous", "found"), [(0.2, False, 0), (0.2, True, 0.2), (0.8, False, 0.8)]
)
def test_a_survey_takes_low_cover_for_ground_unless_it_sees_through(cover, porous, found):
    rng = np.random.default_rng(0)
    xy = rng.uniform(-8, 8, (20_000, 2))
    terrain, from_middle = 0.3 * xy[:, 0], np.abs(xy).max(axis=1)
    plant = (from_middle < 3) & (rng.random(len(xy)) < (0.5 if porous else 1))
    heights = surveyed_heights(np.column_stack([xy, terrain + cover * plant]), terrain)
    assert heights[plant & (from_middle < 1.5)] == pytest.approx(found, abs=0.01)
    assert heights[from_middle > 4] == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize(
    ("plants", "beside", "height", "true", "surveyed"),
    [
        (6, 0, 1, OTHER, VEGETATION),
        (1, 0.3, 1, OTHER, VEGETATION),
        (6, 0.7, 1, OTHER, OTHER),
        (0.3, 0, 1, OTHER, OTHER),
        (6, 0, 3, BUILDING, BUILDING),
        (6, 0, 0.05, OTHER, GROUND),
    ],
)
def test_a_survey_takes_small_things_in_foliage_for_it(plants, beside, height, true, surveyed):
    cover = block(2, 2, plants, 0.1, base=None)
    pos = np.vstack([cover, [1 + beside, 0, height]])
    kind = np.array([VEGETATION] * len(cover) + [true])
    assert surveyed_kinds(pos, kind, pos[:, 2], 0.5).tolist() == [*kind[:-1], surveyed]


@pytest.mark.parametrize(("length", "kind"), [(3, OTHER), (4, BUILDING)])
def test_a_shed_under_ten_square_metres_is_no_building(length, kind):
    assert set(Buildings(np.random.default_rng(0), STEP).shed(length, 3).kind) == {kind}


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.floats(2, 20))
def test_a_hedge_runs_along_x(seed, length):
    pos = Plants(np.random.default_rng(seed), 0.1).hedge(length).pos
    assert np.ptp(pos[:, 0]) == pytest.approx(length, abs=1.5)
    assert np.abs(pos[:, 1]).max() < 1.6


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.floats(31, 95))
def test_a_town_fills_its_square_and_knows_its_ground(seed, width):
    town = Town(np.random.default_rng(seed), width, 0.4)
    pos, kind, reflectance = town.surfaces()
    assert np.isfinite(pos).all()
    assert (reflectance > 0).all()
    assert np.ptp(pos[:, :2], axis=0) == pytest.approx(width, abs=1)
    floor = pos[kind == GROUND]
    assert len(floor) == pytest.approx((width / 0.4) ** 2, rel=0.05)
    above = np.quantile(floor[:, 2] - town.ground(floor[:, :2]), [0.001, 0.9])
    assert above == pytest.approx(0.05, abs=0.06)


def test_a_blocks_walls_reach_its_top_and_stand_under_its_eaves():
    pos = block(6, 4, lambda x, y: 3 + y / 2, STEP, base=1, eaves=0.5)
    under = 3 + pos[:, 1] / 2 - pos[:, 2]
    walls = pos[under > 1e-9]
    assert under.min() > -1e-9
    assert len(pos) - len(walls) == len(rectangle(6, 4, STEP))
    assert np.allclose(np.maximum(np.abs(walls[:, 0]) / 2.5, np.abs(walls[:, 1]) / 1.5), 1)
    assert (walls[:, 2].min(), walls[:, 2].max()) == pytest.approx((1, 3.75), abs=0.1)


@pytest.mark.parametrize("squareness", [2, 10])
def test_smooth_foliage_fills_its_outline(squareness):
    radii = np.array([3, 1, 0.5])
    leaves = foliage(np.random.default_rng(0), radii, STEP, 1, 0, squareness)
    assert np.linalg.norm(leaves / radii, squareness, axis=1).max() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("grid", [0.1, 0.3])
def test_a_tile_suits_its_grid_and_divides_plants_by_height(grid):
    tile = simulate_tile(3, grid, ((4, 1.0), (5, 3.0)))
    codes = tile.labels()
    assert set(codes) == {0, 1, 2, 4, 5, 6}
    assert np.ptp(tile.pos[:, :2], axis=0) == pytest.approx(CELLS_ACROSS * grid, rel=0.03)
    assert 0.8 < len(np.unique(tile.pos // grid, axis=0)) / len(tile) < 0.97
    ground = tile.pos[codes == GROUND]
    height = tile.pos[:, 2] - LinearNDInterpolator(ground[:, :2], ground[:, 2])(tile.pos[:, :2])
    for code, low, high in ((0, 0, 1), (4, 1, 3), (5, 3, 40)):
        least, most = np.nanquantile(height[codes == code], [0.05, 0.95])
        assert low - 0.15 < least < most < high + 0.15
    split = tile.fields["number_of_returns"] > 1
    assert split[codes == 5].mean() > 2 * split[codes == BUILDING].mean()


def test_a_tile_follows_from_its_seed():
    first, again, other = (simulate_tile(seed, 0.1, ((5, 0),)) for seed in (0, 0, 1))
    assert np.array_equal(first.pos, again.pos)
    assert len(first) != len(other)
