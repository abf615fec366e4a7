import numpy as np
import pytest

import ilstd
from ilstd_core.data.features import from_dense


def tiles_of(tiles, *points):
    return (
        tiles.start().features(from_dense(np.array(points, float))).indices.reshape(len(points), -1)
    )


def test_tile_numbers_never_change_for_stored_weights_belong_to_them():
    grid = {"low": [0, -1], "high": [1, 1], "tilings": 4, "bins": 4}
    assert tiles_of(ilstd.Tiles(**grid), [0.3, 0.2]).tolist() == [[11, 41, 61, 86]]
    assert tiles_of(ilstd.Tiles(**grid, features=2**20), [0.3, 0.2]).tolist() == [
        [778872, 294767, 755826, 883228]
    ]


def test_points_share_fewer_tiles_the_further_apart_they_are():
    first, *others = tiles_of(ilstd.Tiles(0, 8), [3.01], [3.02], [3.51], [4.01])
    assert [int((first == other).sum()) for other in others] == [8, 4, 0]


def test_every_tile_is_in_range_and_each_tiling_has_its_own():
    tiles = ilstd.Tiles([0] * 3, [1] * 3, tilings=5, bins=3, groups=[[0, 2], [1]])
    found = tiles_of(tiles, *np.random.default_rng(0).uniform(-0.5, 1.5, (2000, 3)))
    assert found.max() < tiles.size == 5 * (16 + 4)
    assert (found.max(axis=0)[:-1] < found.min(axis=0)[1:]).all()


def test_few_columns_are_tiled_together_and_many_apart():
    assert ilstd.Tiles([0, 0], [1, 1]).groups == ((0, 1),)
    assert ilstd.Tiles([0] * 24, [1] * 24).groups == tuple((column,) for column in range(24))


def test_values_out_of_range_are_clipped_and_counted_and_constant_columns_work():
    evaluator = ilstd.Evaluator(encoder=ilstd.Tiles([0, 5], [1, 5]), gamma=0.5)
    evaluator.add_batch([[1, 5], [9, 5], [1, 5]], 2.0, None, terminated=True)
    assert evaluator.stats().clipped == 1
    assert evaluator.value([1e6, 5]) == evaluator.value([1, 5]) == pytest.approx(2, abs=0.5)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"low": [0, -np.inf], "high": [1, 1]}, "column 1.*finite range"),
        ({"low": [0], "high": [np.finfo(np.float32).max]}, "3.4.*finite range"),
        ({"low": [np.nan], "high": [1]}, "finite range"),
        ({"low": [2], "high": [1]}, "above high"),
        ({"low": [0, 0], "high": [1]}, "columns"),
        ({"low": [0], "high": [1], "groups": [[1]]}, "column in groups"),
        ({"low": [0], "high": [1], "groups": [0]}, "lists of columns"),
        ({"low": [0] * 12, "high": [1] * 12, "groups": [range(12)]}, "hash"),
    ],
)
def test_unusable_tiles_are_refused_with_advice(arguments, cause):
    with pytest.raises(ilstd.InvalidInput, match=cause):
        ilstd.Tiles(**arguments)
