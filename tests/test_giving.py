"""VRAM goes to another program that needs it, and comes back."""

import pytest

from tests.harness import MIB, NOTHING, on_small_card

sim_only = pytest.mark.sim_only
under_asan = pytest.mark.builds("asan")
GAVE = "was short of free VRAM"


def shared_card(run, budget=64 * MIB):
    """What common/rival.h describes."""
    return {
        "GREENBOOST_HEADROOM": "32M",
        "GREENBOOST_RAM": "128M",
        "SIM_VRAM": f"{budget + 32 * MIB}B",
        "SIM_SHARED": run.home / "card",
    }


def giving(run, case, *args, **env):
    return run("scenarios/giving", case, *args, env=shared_card(run) | env).ok()


@pytest.mark.builds("memfd")
def test_an_idle_program_gives_in_steps_and_grows_back(run):
    result = giving(run, "idle")
    assert result.stderr.count(GAVE) == 1
    assert result.stats["moved_bytes"] >= 2 * 32 * MIB


@pytest.mark.builds("release")
@pytest.mark.parametrize(("kind", "budget"), [("moe", 112 * MIB), ("dense", 64 * MIB)])
def test_a_model_stays_right_and_fast_throughout(run, kind, budget):
    env = shared_card(run, budget) | {"GREENBOOST_RAM": "1G"}
    result = run("accel/giving", "rival_comes_and_goes", kind, budget, env=env).ok()
    assert GAVE in result.stderr
    assert result.stats["launches"]["cached" if kind == "moe" else "staged"] > 0


def under_a_graph(run, case, kind, budget):
    env = shared_card(run, budget) | {"GREENBOOST_RAM": "1G"}
    return run("accel/recapture", case, kind, budget, env=env).ok().stats["launches"]


@pytest.mark.builds("release", "asan-memfd")
@pytest.mark.parametrize(("kind", "budget"), [("moe", 144 * MIB), ("dense", 96 * MIB)])
def test_a_graph_from_before_the_spill_is_captured_again(run, kind, budget):
    launches = under_a_graph(run, "spills_under_a_graph", kind, budget)
    assert launches["cached" if kind == "moe" else "staged"] > 0


@pytest.mark.builds("memfd")
def test_weights_that_a_graph_has_staged_return(run):
    assert under_a_graph(run, "staged_weights_return", "dense", 64 * MIB)["staged"] > 0


@sim_only
@pytest.mark.builds("asan-memfd")
@pytest.mark.parametrize("case", ["older_graph_lives_on", "after_a_failed_capture"])
def test_staged_weights_stay_only_while_a_graph_copies_them(run, case):
    assert under_a_graph(run, case, "dense", 64 * MIB)["staged"] > 0


@sim_only
@pytest.mark.builds("release")
def test_a_graph_is_captured_again_however_many_splits_there_are(run):
    assert under_a_graph(run, "among_many_splits", "dense", 96 * MIB)["staged"] > 0


@sim_only
@pytest.mark.builds("release")
def test_no_other_program_is_blamed_for_what_this_one_took(run):
    own = giving(run, "own_pool_takes_the_room")
    assert own.stats["moved_bytes"] > 0
    assert GAVE not in own.stderr
    assert "or CUDA itself" in giving(run, "cuda_takes_the_room").stderr


@sim_only
@under_asan
def test_a_change_that_leaves_the_headroom_moves_nothing(run):
    assert giving(run, "noise").stats["moved_bytes"] == 0


@sim_only
@under_asan
def test_the_thread_lives_only_while_there_is_something_to_give_and_takes_no_signal(run):
    assert giving(run, "only_with_something_to_give").stats["exit_bytes"]["ram"] == 0


@sim_only
@pytest.mark.builds("tsan")
@pytest.mark.parametrize(
    "case",
    [
        "during_a_capture",
        "gpu_waits_for_a_launch",
        "gpu_waits_for_a_graph",
        "reset_meanwhile",
        "capture_meanwhile",
    ],
)
def test_giving_waits_its_turn(run, case):
    assert giving(run, case).stats["moved_bytes"] > 0


@sim_only
@pytest.mark.builds("release")
@pytest.mark.parametrize("case", ["gpu_waits_for_a_graph", "capture_meanwhile"])
def test_so_it_does_on_a_driver_that_has_no_event_for_a_context(run, case):
    assert giving(run, case, SIM_DRIVER_VERSION=12040).stats["moved_bytes"] > 0


@sim_only
@pytest.mark.builds("tsan")
@pytest.mark.parametrize("idle", [0, 1])
def test_a_blocking_copy_does_not_keep_launches_out(run, idle):
    assert giving(run, "copy_waits_for_a_launch", idle).stats["moved_bytes"] > 0


@sim_only
@pytest.mark.builds("release")
@pytest.mark.parametrize("case", ["exit_meanwhile", "fork_meanwhile"])
def test_the_watcher_holds_up_neither_exit_nor_a_child(run, case):
    assert giving(run, case).stats["exit_bytes"] != NOTHING


@sim_only
@under_asan
def test_with_ram_full_it_gives_what_it_can(run):
    result = giving(run, "ram_is_full")
    assert result.stats["peak_bytes"]["ram"] == 128 * MIB


@sim_only
@under_asan
def test_a_failing_driver_loses_nothing(run):
    assert giving(run, "failing_driver", 7, SIM_FAIL_WATCHER=1).stats["moved_bytes"] > 0


@pytest.mark.builds("release", "asan-memfd")
@pytest.mark.parametrize("case", ["before_any_spill", "after_a_spill"])
def test_a_lost_context_gives_the_drivers_error(run, case):
    result = on_small_card(run, "lost", case)
    assert all("is full" in line for line in result.messages)
    assert result.stats["refused_allocations"] == 0
