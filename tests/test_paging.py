"""Placement by use, streaming and IPC, under a stand-in for PyTorch."""

import pytest

from tests.harness import MIB, NOTHING, in_every_build, sim_seeds

CARD = {"GREENBOOST_VRAM": "128M", "GREENBOOST_RAM": "320M"}
# A real pool grows in steps that are too large for this card.
ASYNC = pytest.param("cudaMallocAsync", marks=pytest.mark.sim_only)
ALLOCATORS = ["native", "block", "expandable", ASYNC, "silent"]
TABLES = ["uploaded-table", "mapped-table", "built-table"]
MOVING = ["cuMemCreate", "cuMemMap", "cuMemcpyAsync", "cuStreamCreate", "cuEventSynchronize"]
MOVING += ["cuMemcpyDtoHAsync_v2"]
STREAMING = ["cuEventRecord", "cuStreamWaitEvent", "cuMemcpyDtoDAsync_v2"]
quickly = pytest.mark.builds("release")


def torch(run, program, *args, **env):
    result = run(f"torch/{program}", *args, env=CARD | env).ok()
    assert result.stats["peak_bytes"]["vram"] <= 128 * MIB
    return result


def job(run, case, allocator="native", **env):
    stats = torch(run, "jobs", case, allocator, **env).stats
    assert stats["exit_bytes"] == NOTHING
    return stats


@quickly
@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_weights_are_spread_and_streamed(run, allocator):
    stats = job(run, "weights_are_spread_and_streamed", allocator)
    assert 0 < stats["streamed_bytes"] <= stats["launches"]["staged"] * 4 * MIB


@quickly
@pytest.mark.parametrize("allocator", ALLOCATORS[:3])
def test_idle_memory_leaves_and_a_new_phase_is_followed_within_a_step(run, allocator):
    job(run, "phases_are_followed", allocator)


@in_every_build
def test_activations_are_paged_in(run):
    assert job(run, "activations_are_paged")["moved_bytes"] > 0


@pytest.mark.builds("release", "asan")
@pytest.mark.parametrize("case", ["activations_are_paged", "a_graph_streams"])
def test_expandable_segments_do_the_same(run, case):
    assert job(run, case, "expandable")["moved_bytes"] > 0


@quickly
@pytest.mark.sim_only
def test_a_second_model_stays_out_of_the_drivers_pool(run):
    torch(run, "jobs", "a_second_model_can_move", "cudaMallocAsync")


@quickly
@pytest.mark.sim_only
def test_a_job_that_fits_never_waits_for_the_gpu(run):
    assert job(run, "fitting_never_waits")["moved_bytes"] == 0
    torch(run, "jobs", "steps_that_fit_use_the_pool", "cudaMallocAsync")


@quickly
def test_a_graph_streams_although_the_weights_alone_would_fit(run):
    job(run, "weights_fit_during_the_capture")


@quickly
def test_paging_needs_no_spare_ram(run):
    job(run, "activations_are_paged", GREENBOOST_RAM="92M")


@pytest.mark.builds("release", "memfd")
def test_what_has_not_changed_is_not_written_back(run):
    unchanged, changed = (
        torch(run, "twins", case, "native").stats["uncopied_bytes"]
        for case in ("unchanged", "changed")
    )
    assert unchanged - changed >= 48 * MIB


@quickly
def test_one_bit_is_a_change(run):
    torch(run, "twins", "one_bit_changed", "native")


@pytest.mark.builds("release", "asan", "tsan")
@pytest.mark.parametrize("seed", sim_seeds(2))
def test_what_leaves_is_copied_beside_kernels_that_write_it(run, seed):
    stats = torch(run, "twins", "changed_during_the_wait", "native", SIM_SEED=seed).stats
    assert stats["written_ahead_bytes"] > 0
    assert stats["exit_bytes"] == NOTHING


@pytest.mark.builds("release", "asan")
@pytest.mark.sim_only
def test_copies_that_outlast_the_wait_are_collected_later(run):
    stats = torch(run, "twins", "the_wait_runs_out", "native").stats
    assert stats["written_ahead_bytes"] > 0
    assert stats["exit_bytes"] == NOTHING


@quickly
@pytest.mark.sim_only
def test_the_ram_of_freed_activations_serves_the_next_step(run):
    torch(run, "twins", "freed_ram_is_used_again", "native")


@quickly
def test_spares_from_a_free_that_was_put_off_make_way(run):
    torch(run, "twins", "spares_never_cost_an_allocation", "native")


@quickly
@pytest.mark.sim_only
def test_spares_go_soon_after_the_model(run):
    torch(run, "twins", "spares_go_with_the_model", "native")


@quickly
def test_experts_and_an_optimisers_state_are_read_in_place(run):
    assert job(run, "what_is_read_once_stays")["in_place_bytes"] > 0


@quickly
def test_a_word_that_only_looks_like_a_pointer_pages_nothing_in(run):
    job(run, "integers_are_not_pointers")


@pytest.mark.builds("release", "asan-memfd", "tsan")
def test_a_graph_streams_through_a_ring_of_its_own(run):
    job(run, "a_graph_streams")


@quickly
def test_the_copies_of_each_replay_are_counted(run):
    once, thrice = (
        torch(run, "jobs", "a_graph_is_replayed", "native", count).stats["streamed_bytes"]
        for count in (1, 3)
    )
    # Of the 192 MiB of weights, about 88 have spilled.
    assert (thrice - once) / 2 == pytest.approx(88 * MIB, rel=0.15)


@quickly
@pytest.mark.sim_only
def test_rings_are_few_and_go_with_their_graphs(run):
    job(run, "later_graphs_read_in_place")


@quickly
def test_a_graph_that_is_not_pytorchs_gets_no_nodes(run):
    job(run, "another_librarys_graph_is_left_alone")


@quickly
def test_a_failed_capture_gives_its_ring_back(run):
    job(run, "failed_captures_keep_no_ring")


@quickly
@pytest.mark.sim_only
def test_a_kernel_is_not_read_with_the_parameters_of_one_that_was_unloaded(run):
    job(run, "a_handle_and_its_name_are_used_again")


@pytest.mark.builds("asan")
def test_rings_end_with_their_context(run):
    job(run, "the_context_ends")


@quickly
@pytest.mark.sim_only
@pytest.mark.parametrize("call", [*MOVING, *STREAMING])
def test_a_failed_move_or_copy_costs_only_time(run, call):
    job(run, "failures_cost_nothing", SIM_FAIL_CALL=call)


@quickly
@pytest.mark.parametrize("seed", sim_seeds(2))
@pytest.mark.parametrize("way", [*TABLES, "kernel", "optimiser", "copy", "stream", "graph"])
def test_a_weight_that_has_changed_is_never_copied_early(run, way, seed):
    torch(run, "unseen", "changed", ["native", "expandable"][seed - 1], way, SIM_SEED=seed)


@quickly
@pytest.mark.parametrize("way", ["aten-table", "triton-table", "product-table"])
def test_nor_after_a_table_that_is_written_under_a_familiar_name(run, way):
    torch(run, "unseen", "changed", "native", way)


@pytest.mark.builds("release", "asan")
def test_copies_overlap_pytorchs_own_kernels(run):
    log = torch(run, "unseen", "changed", "native", "aten", GREENBOOST_LOG="debug").stderr
    assert "copies may overlap _ZN2at6native18elementwise_kernel\n" in log
    assert "copies may overlap triton_poi_fused_0\n" in log


@quickly
@pytest.mark.parametrize("way", ["mapped-table", "kernel", "copy"])
def test_nor_inside_a_graph(run, way):
    torch(run, "unseen", "changed_inside_a_graph", "native", way)


@pytest.mark.builds("release", "memfd")
@pytest.mark.parametrize("way", TABLES)
def test_a_table_stays_right_when_memory_moves(run, way):
    assert torch(run, "unseen", "moved", "native", way).stats["moved_bytes"] > 0


@pytest.mark.builds("asan", "release")
def test_two_streams_take_turns_with_the_ring(run):
    torch(run, "unseen", "two_streams_multiply", "native", "kernel")


@pytest.mark.builds("release", "tsan")
def test_another_thread_pages_meanwhile(run):
    torch(run, "unseen", "two_threads", "native", "kernel")


@in_every_build
def test_movable_memory_is_shared_with_another_process(run):
    result = torch(run, "ipc", "shared", "native")
    assert (len(result.messages), result.stats["exit_bytes"]) == (1, NOTHING)


@quickly
def test_a_handle_ends_with_its_memory(run):
    assert "has freed it" in torch(run, "ipc", "freed", "native").messages[0]


@quickly
def test_memory_is_taken_only_from_the_process_that_made_the_handle(run):
    assert "cannot open" in torch(run, "ipc", "wrong_proof", "native").messages[0]


@quickly
def test_only_those_who_have_a_handle_are_answered(run):
    torch(run, "ipc", "wrong_password", "native")


@quickly
def test_a_process_outside_the_shim_needs_report_real(run):
    assert "--report real" in torch(run, "ipc", "opened_outside_the_shim", "native").stderr
