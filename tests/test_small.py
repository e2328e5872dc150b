"""Small allocations that spill share their granules."""

import pytest

from tests.harness import MIB, on_small_card, sim_seeds


@pytest.mark.parametrize("on_purpose", [0, 1])
def test_they_cost_what_they_ask_for(run, on_purpose):
    result = on_small_card(run, "small", "share_granules", on_purpose)
    assert 0 < result.stats["peak_bytes"]["ram"] <= 12 * MIB


def test_each_is_an_allocation_of_its_own(run):
    assert on_small_card(run, "small", "each_is_an_allocation_of_its_own").stats["peak_bytes"][
        "ram"
    ]


@pytest.mark.parametrize("seed", sim_seeds(2))
def test_a_slot_is_given_out_again_only_when_the_gpu_has_done_with_it(run, seed):
    result = on_small_card(run, "small", "come_and_go", seed, SIM_SEED=seed)
    assert result.stats["refused_allocations"] == 0
