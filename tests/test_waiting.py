"""No call waits without a limit where CUDA would not wait, and what is put off is done later."""

import pytest

from tests.harness import on_small_card

pytestmark = pytest.mark.builds("release", "tsan")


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
    assert on_small_card(run, "waiting", case).stats["refused_allocations"] == 0


@pytest.mark.parametrize("ordered", [0, 1])
def test_a_move_that_was_put_off_is_made_later(run, ordered):
    assert on_small_card(run, "waiting", "allocation_that_displaces", ordered).stats["moved_bytes"]


@pytest.mark.parametrize("case", ["ordered_free", "free_during_a_capture"])
def test_memory_that_could_not_be_released_at_once_is_while_the_program_idles(run, case):
    assert on_small_card(run, "waiting", case).stats["exit_bytes"]["ram"] == 0
