import numpy as np

from tests.lessons.support import title
from tests.oracles import assert_same_bits
from workbench import views


def test_arrivals_move_nothing_but_the_world_and_the_mistakes_do():
    first, shuffled = views.explore_shards().result, views.explore_shards(seed=5, chunk=1).result
    assert first.messages != shuffled.messages
    assert_same_bits(shuffled.result, first.result)
    assert not len(shuffled.changed)
    for settings in ({"world": 4}, {"method": "scale_first"}, {"method": "arrival_order"}):
        explorer = views.explore_shards(**settings)
        moved = np.flatnonzero(explorer.result.result != first.result)
        assert title(explorer) == f"{len(moved)} of 20 elements change their bits"
