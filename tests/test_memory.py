"""Spilling, moving and freeing, as a program sees them through the driver's API."""

import json
import os
import re
import shutil
import subprocess

import pytest

from tests.harness import MIB, NOTHING, Runner, in_every_build, on_small_card, sim_seeds

FIRST_SPILL = re.compile(
    r"greenboost: GPU \d is full: ([\d.]+) MiB is in VRAM and ([\d.]+) MiB in RAM"
    r" \(\w+ backend(?:; [^)]+)?\)"
)
CAPTURE_MODES = {"global": 0, "relaxed": 2}


def test_what_fits_stays_native_and_quiet(run: Runner) -> None:
    result = on_small_card(run, "spill", "fits")
    assert result.stderr == ""
    assert result.stats["backend"] == "none"
    assert 45 * MIB < result.stats["peak_bytes"]["vram"] < 46 * MIB
    assert result.stats["peak_bytes"]["ram"] == 0
    assert result.stats["exit_bytes"] == NOTHING


def test_a_spill_is_announced_once(run: Runner) -> None:
    result = on_small_card(run, "spill", "spills")
    [line] = result.messages
    match = FIRST_SPILL.fullmatch(line)
    assert match, line
    assert float(match[1]) + float(match[2]) == 98
    assert result.stats["backend"] == run.backend
    assert result.stats["peak_bytes"]["ram"] >= 36 * MIB
    assert result.stats["exit_bytes"] == NOTHING


@pytest.mark.sim_only
@pytest.mark.parametrize("level", ["off", "error"])
def test_the_announcement_can_be_silenced(run: Runner, level: str) -> None:
    assert on_small_card(run, "spill", "spills", GREENBOOST_LOG=level).stderr == ""


@in_every_build
@pytest.mark.parametrize("case", ["seams", "per_thread_stream", "queries"])
def test_a_split_allocation_is_like_any_other(run: Runner, case: str) -> None:
    assert on_small_card(run, "spill", case).stats["peak_bytes"]["ram"] > 0


@in_every_build
@pytest.mark.parametrize(
    "case", ["out_and_back", "earlier_graph", "after_broken_capture", "after_abandoned_captures"]
)
def test_colder_memory_moves_out(run: Runner, case: str) -> None:
    assert on_small_card(run, "moves", case).stats["moved_bytes"] >= 24 * MIB


@pytest.mark.parametrize("seed", sim_seeds(6))
def test_a_move_waits_for_work_in_flight(run: Runner, seed: int) -> None:
    result = on_small_card(run, "moves", "work_in_flight", SIM_SEED=seed)
    assert result.stats["moved_bytes"] >= 24 * MIB


@in_every_build
@pytest.mark.parametrize("mode", CAPTURE_MODES)
def test_nothing_moves_during_a_capture(run: Runner, mode: str) -> None:
    result = on_small_card(run, "moves", "during_capture", CAPTURE_MODES[mode])
    assert result.stats["moved_bytes"] >= 24 * MIB


@pytest.mark.sim_only
@pytest.mark.parametrize("case", ["during_recapture", "during_graphics_capture"])
def test_nor_during_the_captures_of_later_drivers(run: Runner, case: str) -> None:
    result = on_small_card(run, "moves", case, SIM_DRIVER_VERSION=13050)
    assert result.stats["moved_bytes"] >= 24 * MIB


@pytest.mark.parametrize(
    ("library", "purpose"),
    [("libnvoptix.so.1", "OptiX"), ("libnvidia-encode.so.580.95", "the video encoder")],
)
def test_nor_under_work_that_no_hook_sees(run: Runner, library: str, purpose: str) -> None:
    stand_in = shutil.copy(run.path("libs/libc10_cuda.so"), run.home / library)
    result = on_small_card(run, "moves", "beside_unseen_work", stand_in, os.RTLD_NOW)
    assert result.stats["moved_bytes"] == 0
    assert result.stats["exit_bytes"] == NOTHING
    assert result.stderr.count(f"uses {purpose}, ") == 1


@pytest.mark.builds("release")
@pytest.mark.parametrize("indirectly", [False, True])
def test_nor_under_a_deeply_bound_library(run: Runner, indirectly: bool) -> None:
    library = run.path("libs/plugin.so")
    if indirectly:
        outer = run.home / "outer.so"
        link = ["cc", "-shared", "-o", outer, f"-Wl,--no-as-needed,-rpath,{library.parent}"]
        subprocess.run([*link, library], check=True)
        library = outer
    deep = os.RTLD_NOW | os.RTLD_DEEPBIND
    result = on_small_card(run, "moves", "beside_unseen_work", library, deep)
    assert result.stats["moved_bytes"] == 0
    assert result.stderr.count("uses a library that is loaded with RTLD_DEEPBIND, ") == 1


# Only the plugin and the driver use CUDA.
LOADS = {
    "deep:./overlay.so,plain:./plugin.so": None,
    "&deep:./overlay.so,plain:./plugin.so": None,
    "plain:./plugin.so,deep:./plugin.so": None,
    "deep:./plugin.so,close:./plugin.so": None,
    "namespace:libm.so.6": None,
    "deep:./plugin.so,plain:./overlay.so": "RTLD_DEEPBIND",
    "plain:./overlay.so,deep:./plugin.so,close:./overlay.so": "RTLD_DEEPBIND",
    "deep:./overlay.so,&deep:./plugin.so,plain:libm.so.6": "RTLD_DEEPBIND",
    "deep:./plugin.so,delete:plugin.so": "RTLD_DEEPBIND",
    "deep-in-base:./plugin.so": "RTLD_DEEPBIND",
    "namespace:libcuda.so.1": "dlmopen",
}


@pytest.mark.builds("release")
@pytest.mark.parametrize(("steps", "way"), LOADS.items())
def test_only_cuda_code_that_is_bound_past_the_shim_counts(run: Runner, steps, way) -> None:
    for name in ("overlay", "plugin"):
        shutil.copy(run.path(f"libs/{name}.so"), run.home)
    result = on_small_card(run, "moves", "after_loads", steps)
    assert (result.stats["moved_bytes"] > 0) == (way is None)
    assert re.findall(r"uses a library that is loaded with (\w+)", result.stderr) == (
        [way] if way else []
    )


@pytest.mark.sim_only
def test_what_can_move_is_not_bound_for_multicast(run: Runner) -> None:
    result = on_small_card(run, "moves", "bound_for_multicast", SIM_DRIVER_VERSION=13050)
    assert "cannot be shared" in result.messages[-1]


def test_first_spill_and_free_during_a_capture(run: Runner) -> None:
    result = on_small_card(run, "moves", "first_spill_in_capture")
    assert sum(result.stats["exit_bytes"].values()) // MIB == 96


def test_a_scratch_pool_grows_after_a_spill(run: Runner) -> None:
    result = on_small_card(run, "handles", "pool_grows_after_spill")
    assert result.stats["refused_allocations"] == 1
    assert result.stats["exit_bytes"] == NOTHING


@pytest.mark.sim_only
def test_the_self_test_leaves_a_global_capture_alone(run: Runner) -> None:
    result = on_small_card(run, "handles", "pool_spills_first_in_capture")
    assert result.stats["peak_bytes"]["ram"] >= 32 * MIB


def test_the_programs_own_handles_are_counted_while_in_use(run: Runner) -> None:
    result = on_small_card(run, "handles", "accounting")
    assert result.stats["peak_bytes"]["vram"] // MIB == 4
    assert result.stats["peak_bytes"]["ram"] == 0


@in_every_build
def test_the_end_of_a_context_releases_all(run: Runner) -> None:
    assert on_small_card(run, "contexts", "end_of_context").stats["exit_bytes"] == NOTHING


@in_every_build
@pytest.mark.parametrize("case", ["through_resets", "to_a_busy_heir"])
def test_stream_ordered_memory_outlives_its_context(run: Runner, case: str) -> None:
    run("scenarios/heirs", case, shim=False).ok()
    stats = on_small_card(run, "heirs", case).stats
    assert stats["peak_bytes"]["ram"] > stats["exit_bytes"]["ram"] == 0


def test_and_can_still_move_then(run: Runner) -> None:
    assert on_small_card(run, "heirs", "and_moves_again").stats["moved_bytes"] > 0


@pytest.mark.sim_only
@in_every_build
@pytest.mark.parametrize("case", ["freed_from_another_gpu", "freed_but_not_released"])
def test_and_needs_no_context_to_be_released(run: Runner, case: str) -> None:
    stats = on_small_card(run, "heirs", case, SIM_GPUS=2).stats
    assert stats["peak_bytes"]["ram"] > stats["exit_bytes"]["ram"] == 0


@pytest.mark.sim_only
@in_every_build
def test_a_pause_keeps_out_of_a_context_that_has_just_ended(run: Runner) -> None:
    stats = on_small_card(run, "heirs", "freed_while_another_context_ends").stats
    assert stats["peak_bytes"]["ram"] > stats["exit_bytes"]["ram"] == 0


@pytest.mark.sim_only
@pytest.mark.builds("asan-memfd")
def test_but_what_a_failure_leaves_ends_with_its_context(run: Runner) -> None:
    result = on_small_card(
        run, "heirs", "failed_but_not_released", SIM_FAIL_CALL="cuMemHostRegister_v2"
    )
    assert result.stats["exit_bytes"] == NOTHING


@pytest.mark.parametrize("seed", sim_seeds(2))
def test_two_contexts_share_a_card(run: Runner, seed: int) -> None:
    result = on_small_card(run, "contexts", "two_contexts", SIM_SEED=seed)
    assert result.stats["moved_bytes"] >= 24 * MIB


def test_memory_outlasts_a_kernel_of_another_context(run: Runner) -> None:
    assert on_small_card(run, "contexts", "used_by_another_context", 2, 0).stats["peak_bytes"][
        "ram"
    ]


@pytest.mark.sim_only
@pytest.mark.parametrize(("version", "gpu"), [(3, 0), (4, 0), (0, 1), (2, 1)])
def test_so_it_does_for_any_context_on_any_gpu(run: Runner, version: int, gpu: int) -> None:
    result = on_small_card(run, "contexts", "used_by_another_context", version, gpu, SIM_GPUS=2)
    assert result.stats["peak_bytes"]["ram"] > result.stats["exit_bytes"]["ram"] == 0


@pytest.mark.sim_only
@in_every_build
@pytest.mark.parametrize(
    "case", ["used_by_a_context_that_ends", "beside_a_faulted_context", "detached_context"]
)
def test_a_context_that_is_lost_holds_no_memory_back(run: Runner, case: str) -> None:
    stats = on_small_card(run, "contexts", case).stats
    assert stats["peak_bytes"]["ram"] > stats["exit_bytes"]["ram"] == 0


@pytest.mark.sim_only
def test_two_gpus(run: Runner) -> None:
    result = on_small_card(run, "contexts", "two_gpus", SIM_GPUS=2)
    assert result.stats["peak_bytes"]["vram"] > 100 * MIB


@in_every_build
@pytest.mark.parametrize("seed", sim_seeds(3))
def test_threads(run: Runner, seed: int) -> None:
    result = on_small_card(run, "contexts", "threads", seed, SIM_SEED=seed)
    assert result.stats["moved_bytes"] > 0
    assert result.stats["exit_bytes"] == NOTHING


@pytest.mark.sim_only
def test_the_summary_is_the_parents_and_survives_chdir(run: Runner) -> None:
    result = on_small_card(run, "contexts", "fork_and_exit", GREENBOOST_STATS="stats.json")
    assert sum(result.stats["exit_bytes"].values()) // MIB == 96


@pytest.mark.parametrize("seed", sim_seeds(4))
def test_the_allocator_against_a_model(run: Runner, seed: int) -> None:
    ordered = int(seed % 2 == 0)
    result = on_small_card(run, "model", "random_walk", seed, 200, ordered, SIM_SEED=seed)
    assert result.stats["refused_allocations"] == int(result.stdout) > 0
    assert result.stats["moved_bytes"] > 0
    assert result.stats["exit_bytes"] == NOTHING


@pytest.mark.sim_only
@pytest.mark.parametrize("failure", ["once", "lasting"])
def test_failing_each_driver_call_leaks_nothing(run: Runner, failure: str) -> None:
    env = {"GREENBOOST_VRAM": "16M", "GREENBOOST_RAM": "64M"}
    result = run("scenarios/sweep", "each_call", int(failure == "lasting"), env=env).ok()
    trials = int(result.stdout)
    summaries = [json.loads((run.home / f"{n + 1}.json").read_text()) for n in range(trials + 1)]
    assert trials > 100
    assert all(summary["exit_bytes"] == NOTHING for summary in summaries)
    # The last trial met no failure, and shows that the others went through spills and moves.
    assert summaries[-1]["moved_bytes"] > 0
    assert summaries[-1]["refused_allocations"] == 0
    if failure == "once":
        assert "lost" not in result.stderr
