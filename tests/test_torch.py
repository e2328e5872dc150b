"""Programs that allocate as PyTorch does. None of these runs PyTorch itself."""

import json
import sys

import pytest

from tests.harness import MIB, NOTHING, TOP, Result, Runner

CARD = {"GREENBOOST_VRAM": "128M", "GREENBOOST_RAM": "256M"}
LIBRARY = "libs/libc10_cuda.so"
# A real pool grows in steps that are too large for this card.
ALLOCATORS = ["native", "expandable", pytest.param("cudaMallocAsync", marks=pytest.mark.sim_only)]

pytestmark = pytest.mark.builds("release", "asan")


def torch(run: Runner, case: str, allocator: str) -> Result:
    result = run("scenarios/torch", case, run.path(LIBRARY), allocator, env=CARD).ok()
    assert result.stats["peak_bytes"]["vram"] <= 128 * MIB
    return result


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_activations_take_vram_from_the_weights(run: Runner, allocator: str) -> None:
    assert torch(run, "activations_get_vram", allocator).stats["exit_bytes"]["ram"] == 0


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_a_model_that_fits_stays_in_vram(run: Runner, allocator: str) -> None:
    result = torch(run, "fits", allocator)
    assert (result.stderr, result.stats["backend"]) == ("", "none")


@pytest.mark.parametrize("env", [{"GREENBOOST_REPORT": "real"}, {"GREENBOOST_RAM": "0"}])
def test_all_stays_native_where_nothing_is_meant_to_spill(run: Runner, env: dict[str, str]) -> None:
    args = ("scenarios/torch", "all_is_native", run.path(LIBRARY), "native")
    assert run(*args, env=CARD | env).ok().stderr == ""


def test_a_handle_that_is_shared_never_moves(run: Runner) -> None:
    assert torch(run, "shared_handles_stay", "expandable").stderr.count("\n") == 1


def test_handles_outlive_their_context(run: Runner) -> None:
    assert torch(run, "handles_outlive_the_context", "expandable").stats["exit_bytes"] == NOTHING


@pytest.mark.sim_only
def test_handles_are_counted_as_ram_and_not_as_a_loan(run: Runner) -> None:
    env = CARD | {"GREENBOOST_RAM": "64M", "GREENBOOST_PEER": 1, "SIM_GPUS": 2, "SIM_NVLINK": 1}
    args = ("handles_leave_the_lender_to_regions", run.path(LIBRARY), "expandable")
    assert run("scenarios/torch", *args, env=env).ok().stats["refused_allocations"] == 0


def caching_allocator(run: Runner, pattern: str) -> tuple[dict[str, int], int]:
    """Its counts after loading 160 MiB of weights, and its peak RAM in MiB."""
    script = TOP / "tests/caching_allocator.py"
    result = run(sys.executable, script, run.path(LIBRARY), pattern, env=CARD).ok()
    assert len(result.messages) == 1
    return json.loads(result.stdout), result.stats["peak_bytes"]["ram"] // MIB


@pytest.mark.builds("release")
def test_freed_blocks_do_not_pile_up(run: Runner) -> None:
    counts, ram = caching_allocator(run, "garbage")
    kept_counts, kept_ram = caching_allocator(run, "raising")
    assert counts["emptied"] > 0 < kept_counts["emptied"]
    # 40 MiB of the weights, and of the 180 MiB of blocks no more than the last three.
    assert ram == 40 + 22 + 24 + 26
    # A spare of another size may be left over.
    assert 40 + 180 <= kept_ram <= 40 + 180 + 4


@pytest.mark.sim_only
@pytest.mark.builds("release")
def test_freed_blocks_do_not_pile_up_on_a_peer(run: Runner) -> None:
    env = CARD | {"GREENBOOST_PEER": "1,2", "GREENBOOST_RAM": "0", "SIM_GPUS": 3}
    script = TOP / "tests/caching_allocator.py"
    result = run(sys.executable, script, run.path(LIBRARY), "garbage", env=env).ok()
    assert json.loads(result.stdout)["emptied"] > 0
    assert 0 < result.stats["peak_bytes"]["peer"] < 128 * MIB


@pytest.mark.builds("release")
def test_a_steady_program_keeps_its_cache(run: Runner) -> None:
    assert caching_allocator(run, "steady")[0]["allocated"] == 1


@pytest.mark.builds("release")
def test_so_does_one_whose_peak_is_in_a_backward_pass(run: Runner) -> None:
    assert caching_allocator(run, "training")[0]["allocated"] == 4
