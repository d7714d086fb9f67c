import pytest

from tests.lessons.support import shown, title
from tests.sweeps import sweep
from workbench import views

STEPPED = ["warp_falling", "warp_rising", "warp_butterfly", "block_tree", "block_shuffle"]
STEPPED += ["atomic", "last_block", "cooperative", "software_barrier"]


@pytest.mark.slow
@pytest.mark.parametrize("kernel", sweep(STEPPED, kept=["block_shuffle"]))
def test_every_step_of_every_kernel_is_drawn(kernel):
    explorer, titles = views.explore_steps(kernel=kernel), set()
    assert [name for _, name in explorer.controls["kernel"].options] == STEPPED
    for step in range(explorer.controls["step"].max + 1):
        explorer.controls["step"].value = step
        assert (explorer.result.number, shown(explorer)[0]) == (step, "")
        titles.add(title(explorer))
    assert explorer.result.is_done.all()
    assert "The kernel has ended" in titles
    assert ("Warp 1 shuffles, for 16 more additions" in titles) == (kernel == "block_shuffle")


def test_only_atomics_vary_with_the_schedule():
    assert views.explore_schedules().result.distinct > 1
    assert views.explore_drift().result.distances.any()
    assert title(views.explore_schedules(strategy="last_block")).endswith("give the same bits")
    assert not views.explore_drift(strategy="cooperative").result.distances.any()
