"""Staging at cuBLAS's calls, under a stand-in. test_frameworks.py has the real library."""

import pytest

from tests.harness import MIB, NOTHING, SMALL_CARD, sim_seeds


def products(run, case, **env):
    result = run("accel/products", case, env=SMALL_CARD | env).ok()
    assert result.stats["peak_bytes"]["vram"] <= 64 * MIB
    return result.stats


@pytest.mark.parametrize("seed", sim_seeds(2))
def test_every_routine_reads_a_whole_copy(run, seed):
    launches = products(run, "shapes", SIM_SEED=seed)["launches"]
    assert (launches["staged"], launches["in_place"]) == (24, 0)


def test_an_input_that_a_kernel_wrote_is_copied_again(run):
    assert products(run, "written_by_a_kernel")["launches"]["staged"] == 3


@pytest.mark.builds("release")
@pytest.mark.parametrize("accel", ["off", "verify"])
def test_staging_can_be_turned_off(run, accel):
    assert products(run, "written_by_a_kernel", GREENBOOST_ACCEL=accel)["launches"]["staged"] == 0


def test_a_captured_call_runs_in_place(run):
    launches = products(run, "captured")["launches"]
    assert (launches["staged"], launches["in_place"]) == (1, 1)


def test_the_buffer_is_given_back(run):
    assert products(run, "buffer_is_given_back")["exit_bytes"] == NOTHING
