"""No call waits without a limit where CUDA would not wait, and what is put off is done later."""

import pytest

from tests.harness import SMALL_CARD, USUAL_BUILDS
from tests.test_accel import assert_all_fast, engine

pytestmark = pytest.mark.builds("release", "tsan")


def waiting(run, *args, **env):
    """A real pool grows in steps that can pass so small a budget, so that is not checked."""
    return run("scenarios/waiting", *args, env=SMALL_CARD | {"SIM_LOADS_WAIT": 1} | env).ok()


@pytest.mark.parametrize(
    "case",
    [
        "launch",
        "first_spill",
        "idle_pool",
        "free_on_another_thread",
        "release_that_is_not_the_last",
        "capture",
    ],
)
def test_a_stream_that_waits_for_the_host_holds_up_no_call(run, case):
    assert waiting(run, case).stats["refused_allocations"] == 0


def test_an_allocation_that_would_fail_waits_for_a_slow_gpu(run):
    assert waiting(run, "first_spill_that_has_to_wait").stats["peak_bytes"]["ram"]


@pytest.mark.sim_only
@pytest.mark.builds("memfd", "asan-memfd")
def test_an_allocation_that_fails_does_not_wait_to_be_undone(run):
    result = waiting(run, "allocation_that_fails_halfway", SIM_FAIL_CALL="cuMemHostRegister_v2")
    assert result.stats["exit_bytes"]["ram"] == 0


@pytest.mark.parametrize("ordered", [0, 1])
def test_a_move_that_was_put_off_is_made_later(run, ordered):
    assert waiting(run, "allocation_that_displaces", ordered).stats["moved_bytes"]


@pytest.mark.parametrize("case", ["ordered_free", "free_during_a_capture"])
def test_memory_that_could_not_be_released_at_once_is_while_the_program_idles(run, case):
    assert waiting(run, case).stats["exit_bytes"]["ram"] == 0


@pytest.mark.sim_only
@pytest.mark.parametrize("gpu", [0, 1])
def test_what_has_been_freed_makes_way_on_any_gpu(run, gpu):
    assert waiting(run, "garbage_makes_way", gpu, SIM_GPUS=2).stats["refused_allocations"] == 0


def test_what_has_been_freed_is_reported_free_once_the_program_has_waited(run):
    assert waiting(run, "garbage_counts_as_free").stats["exit_bytes"]["ram"] == 0


# Whether the driver's own calls wait for another context is its affair.
@pytest.mark.sim_only
@pytest.mark.parametrize(
    "case",
    ["stuck_context_without_regions", "end_of_another_context", "garbage_of_a_context_that_ends"],
)
def test_another_context_that_is_stuck_holds_up_no_call(run, case):
    assert waiting(run, case).stats["refused_allocations"] == 0


@pytest.mark.sim_only
def test_either_of_two_releases_can_be_the_last(run):
    stats = waiting(run, "two_last_releases", GREENBOOST_VRAM="4M").stats
    assert stats["peak_bytes"]["ram"] > stats["exit_bytes"]["ram"] == 0


@pytest.mark.builds("memfd", "asan-memfd")
@pytest.mark.parametrize("case", ["first_copy 0", "first_copy 1", "small_upload"])
def test_a_copy_into_registered_memory_does_not_wait(run, case):
    assert waiting(run, *case.split()).stats["backend"] == "memfd"


@pytest.mark.builds(*USUAL_BUILDS, "tsan")
def test_a_batch_reads_each_source_when_it_was_told_to(run):
    assert waiting(run, "batch_from_the_host").stats["peak_bytes"]["ram"]


# A real driver may run the host functions of all streams and contexts one after another.
@pytest.mark.sim_only
@pytest.mark.builds(*USUAL_BUILDS)
@pytest.mark.parametrize("case", ["uploads_on_two_streams", "free_under_another_contexts_upload"])
def test_a_copy_that_was_put_off_holds_up_only_its_stream_and_its_memory(run, case):
    assert waiting(run, case).stats["peak_bytes"]["ram"]


@pytest.mark.builds(*USUAL_BUILDS)
@pytest.mark.parametrize("kind", ["moe", "dense"])
def test_a_write_to_weights_from_another_context_does_not_wait(run, kind):
    assert_all_fast(engine(run, "staleness", "written_from_a_stalled_context", kind), kind)


@pytest.mark.sim_only
@pytest.mark.parametrize("case", ["stall_during_a_pause", "stall_before_a_selftest"])
def test_no_wait_for_the_host_gets_in_behind_a_drain(run, case):
    assert waiting(run, case, SIM_DRIVER_VERSION=12040).stats["refused_allocations"] == 0


@pytest.mark.sim_only
def test_nor_does_the_wait_of_a_whole_context(run):
    assert waiting(run, "wait_of_a_context_during_a_pause").stats["exit_bytes"]["ram"] == 0


@pytest.mark.builds(*USUAL_BUILDS)
def test_a_first_spill_in_a_capture_does_not_wait(run):
    assert waiting(run, "first_spill_in_a_capture").stats["backend"].startswith(run.backend)


@pytest.mark.sim_only
@pytest.mark.builds("release")
def test_a_backend_can_fail_its_test_in_a_capture_too(run):
    result = waiting(run, "first_spill_in_a_capture", SIM_FAIL_CALL="cuMemcpyAsync", SIM_FAIL_AT=1)
    assert result.stderr.count("backend failed its self-test") == 1


# Whether the driver waits to instantiate a graph, or for kernels of its own, is its affair.
@pytest.mark.sim_only
@pytest.mark.builds("memfd", "asan-memfd")
@pytest.mark.parametrize("case", ["captured_memsets", "product_across_a_seam"])
def test_a_context_without_the_shims_kernel_does_not_wait_to_load_it(run, case):
    assert waiting(run, case, run.path("libs/blas.so")).stats["backend"] == "memfd"


@pytest.mark.sim_only
@pytest.mark.builds("release", "asan")
def test_a_product_does_not_wait_after_a_failed_event(run):
    case, blas = "product_that_cannot_be_followed", run.path("libs/blas.so")
    assert waiting(run, case, blas, SIM_FAIL_CALL="cuEventRecord").stats["launches"]["staged"] >= 2


# Whether the stand-in's copies wait for a stream that has stalled is the driver's affair.
@pytest.mark.sim_only
@pytest.mark.builds(*USUAL_BUILDS, "tsan")
def test_a_product_is_not_queued_behind_one_on_another_stream(run):
    launches = waiting(run, "products_on_two_streams", run.path("libs/blas.so")).stats["launches"]
    assert (launches["staged"], launches["in_place"]) == (3, 100)
