"""The allocators beyond cuMemAlloc, and memory that is to be shared."""

import pytest

from tests.harness import MIB, NOTHING, ON_GPU, SMALL_CARD, Runner, on_small_card


@pytest.mark.parametrize("allocator", ["plain", "pitched", "ordered", "per_thread", "pool"])
def test_each_allocator_spills_and_pairs_with_each_free(run: Runner, allocator: str) -> None:
    result = on_small_card(run, "allocators", "with_each_free", allocator)
    assert result.stats["peak_bytes"]["ram"] >= 32 * MIB
    assert result.stats["exit_bytes"] == NOTHING


def test_odd_calls_and_pitches_are_the_drivers_own(run: Runner) -> None:
    alone = run("scenarios/allocators", "odd_calls", shim=False).ok()
    assert on_small_card(run, "allocators", "odd_calls").stdout == alone.stdout


@pytest.mark.parametrize("by_handle", [0, 1])
def test_what_a_pool_keeps_pushes_nothing_into_ram(run: Runner, by_handle: int) -> None:
    result = on_small_card(run, "allocators", "idle_pool_yields", by_handle)
    assert result.stats["peak_bytes"]["ram"] == 0


def test_a_pool_that_has_shrunk_leaves_room(run: Runner) -> None:
    env = SMALL_CARD | {"GREENBOOST_RAM": "0"}
    stats = run("scenarios/allocators", "shrunk_pool_is_noticed", env=env).ok().stats
    # A real pool's last step takes the slack too, and can pass the budget.
    assert stats["refused_allocations"] in ((0, 1) if ON_GPU else (1,))
    assert stats["peak_bytes"]["vram"] <= 64 * MIB + (32 * MIB - 1 if ON_GPU else 0)


@pytest.mark.sim_only
def test_reusing_a_pool_moves_nothing(run: Runner) -> None:
    assert on_small_card(run, "allocators", "pool_displaces_once").stats["moved_bytes"] == 8 * MIB


@pytest.mark.sim_only
@pytest.mark.parametrize(
    "program", ["allocators on_another_gpu", "sharing peer_access", "sharing pool_access"]
)
def test_two_gpus(run: Runner, program: str) -> None:
    assert on_small_card(run, *program.split(), SIM_GPUS=2).stats["exit_bytes"]["ram"] == 0


@pytest.mark.builds("release", "tsan", "memfd")
@pytest.mark.parametrize("case", ["beside_a_capture", "inside_a_capture"])
def test_stream_ordered_allocation_and_graphs(run: Runner, case: str) -> None:
    assert on_small_card(run, "allocators", case).stats["peak_bytes"]["ram"] >= 32 * MIB


def test_managed_memory_is_left_alone(run: Runner) -> None:
    result = on_small_card(run, "allocators", "managed")
    assert (result.stderr, result.stats["backend"]) == ("", "none")


@pytest.mark.parametrize(("case", "refusals"), [("ipc", 2), ("shareable_handles", 1)])
def test_only_what_has_not_spilled_can_be_shared(run: Runner, case: str, refusals: int) -> None:
    _first_spill, *lines = on_small_card(run, "sharing", case).messages
    assert len(lines) == refusals
    assert all("cannot be shared" in line and "spilled" in line for line in lines)
