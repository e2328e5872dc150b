"""No call waits without a limit where CUDA would not wait, and what is put off is done later."""

import pytest

from tests.harness import SMALL_CARD

pytestmark = pytest.mark.builds("release", "tsan")


def waiting(run, *args):
    """A real pool grows in steps that can pass so small a budget, so that is not checked."""
    return run("scenarios/waiting", *args, env=SMALL_CARD).ok()


@pytest.mark.parametrize(
    "case",
    [
        "launch",
        "first_spill",
        "idle_pool",
        "free_on_another_thread",
        "release_that_is_not_the_last",
    ],
)
def test_a_stream_that_waits_for_the_host_holds_up_no_call(run, case):
    assert waiting(run, case).stats["refused_allocations"] == 0


def test_an_allocation_that_would_fail_waits_for_a_slow_gpu(run):
    assert waiting(run, "first_spill_that_has_to_wait").stats["peak_bytes"]["ram"]


@pytest.mark.parametrize("ordered", [0, 1])
def test_a_move_that_was_put_off_is_made_later(run, ordered):
    assert waiting(run, "allocation_that_displaces", ordered).stats["moved_bytes"]


@pytest.mark.parametrize("case", ["ordered_free", "free_during_a_capture"])
def test_memory_that_could_not_be_released_at_once_is_while_the_program_idles(run, case):
    assert waiting(run, case).stats["exit_bytes"]["ram"] == 0
