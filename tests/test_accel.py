"""Staging and the expert cache, under a stand-in for ggml. The programs check every result."""

import pytest

from tests.harness import MIB, ON_GPU, USUAL_BUILDS

# Well below the models: 122 MiB of experts, and 63 MiB of dense matrices.
VRAM = {"moe": 96 * MIB, "dense": 48 * MIB}
KINDS = list(VRAM)
LAYERS = 6
# Nothing waits for a guess, so in any other order the simulator would seldom fetch one in time.
IN_ORDER = 0

both_kinds = pytest.mark.parametrize("kind", KINDS)
both_ways = pytest.mark.parametrize("way", ["live", "graph"])


def engine(run, program, case, kind, *args, vram=None, seed=1, **settings):
    vram = vram or VRAM[kind]
    env = {f"GREENBOOST_{name.upper()}": value for name, value in settings.items()}
    env = {"GREENBOOST_VRAM": f"{vram}B", "GREENBOOST_RAM": "1G", "SIM_VRAM": "1G"} | env
    env["SIM_SEED"] = seed
    result = run(f"accel/{program}", case, kind, *args, env=env).ok()
    assert result.stats["peak_bytes"]["vram"] <= vram
    return result


def accelerated(result):
    launches = result.stats["launches"]
    return launches["staged"] + launches["cached"] + launches["gathered"]


def assert_all_fast(result, kind):
    launches = result.stats["launches"]
    assert launches["cached" if kind == "moe" else "staged"] > 0
    assert launches["in_place"] == 0
    assert result.stats["probation"]["passed"] > result.stats["probation"]["failed"] == 0


@both_kinds
@both_ways
@pytest.mark.parametrize("case", ["tokens", "separate_gate"])
def test_tokens_take_the_fast_path(run, case, kind, way):
    assert_all_fast(engine(run, "paths", case, kind, way), kind)


@both_kinds
@both_ways
def test_prompts_take_the_fast_path(run, kind, way):
    launches = engine(run, "paths", "prompts", kind, way).stats["launches"]
    assert launches["gathered" if kind == "moe" else "staged"] > 0
    assert launches["in_place"] == 0


def test_matrices_are_prefetched_once_their_order_is_known(run):
    launches = engine(run, "paths", "prompts", "dense", "live").stats["launches"]
    per_pass = launches["staged"] // 3
    assert launches["prefetched"] >= 2 * per_pass - 1


@both_ways
@pytest.mark.parametrize("case", ["same_layer_again", "many_ids"])
def test_unusual_routing(run, case, way):
    assert engine(run, "paths", case, "moe", way, vram=112 * MIB).stats["launches"]["cached"] > 0


@both_ways
def test_an_expert_misses_once_while_it_fits(run, way):
    cache = engine(run, "paths", "few_experts", "moe", way).stats["expert_cache"]
    assert cache["lookups"] == 8 * LAYERS * 4
    assert cache["misses"] == LAYERS * 2


@pytest.mark.builds("release", "asan")
@both_kinds
@both_ways
def test_parameters_may_come_in_any_order_and_layout(run, kind, way):
    assert_all_fast(engine(run, "paths", "every_layout", kind, way), kind)


@pytest.mark.builds("release")
@both_kinds
def test_verify_finds_no_difference_in_any_layout(run, kind):
    result = engine(run, "paths", "every_layout", kind, "live", accel="verify")
    assert result.stats["verify"]["launches"] == accelerated(result) > 0
    assert result.stats["verify"]["differences"] == 0


@pytest.mark.builds("release")
def test_tokens_of_one_launch_share_an_expert(run):
    cache = engine(run, "paths", "tokens_share_experts", "moe", "graph").stats["expert_cache"]
    assert (cache["lookups"], cache["misses"]) == (4 * LAYERS * 6, LAYERS * 2)


@pytest.mark.builds("release")
def test_a_launch_with_more_ids_than_slots_is_gathered(run):
    result = engine(run, "paths", "more_ids_than_slots", "moe", "live", vram=80 * MIB)
    launches = result.stats["launches"]
    assert launches["gathered"] > launches["cached"] == launches["in_place"] == 0


@pytest.mark.builds("release", "asan")
@both_ways
def test_one_launch_takes_slots_and_stages_its_shared_expert(run, way):
    assert_all_fast(engine(run, "paths", "shared_expert", "moe", way, vram=112 * MIB), "moe")


@pytest.mark.builds("release")
@both_ways
def test_a_prompt_with_its_gate_apart_is_gathered(run, way):
    launches = engine(run, "paths", "separate_prompts", "moe", way).stats["launches"]
    assert launches["gathered"] > launches["in_place"] == 0


@pytest.mark.builds("release", "asan")
@both_kinds
def test_a_graph_can_be_updated(run, kind):
    assert_all_fast(engine(run, "paths", "updated_graph", kind), kind)


@pytest.mark.builds("release")
def test_experts_that_two_tensors_of_ids_index_run_in_place(run):
    result = engine(run, "paths", "two_tensors_of_ids", "moe", "live")
    assert result.stats["launches"]["in_place"] > accelerated(result) == 0


@pytest.mark.builds("release")
def test_converting_experts_for_cublas_leaves_the_cache_alone(run):
    cache = engine(run, "converting", "every_layer", "moe").stats["expert_cache"]
    assert (cache["lookups"], cache["misses"]) == (2 * LAYERS * 4, LAYERS)


@pytest.mark.builds("release")
@both_ways
def test_likely_experts_arrive_before_their_router_has_run(run, way):
    cache = engine(run, "paths", "tokens", "moe", way, seed=IN_ORDER).stats["expert_cache"]
    # A GPU cuts a guess short when the next layer comes to it.
    assert (0 if ON_GPU else 0.1) < cache["guessed_bytes"] / cache["fetched_bytes"] < 1


@pytest.mark.sim_only
@pytest.mark.builds("release", "asan")
def test_every_token_of_a_batch_guides_the_guesses(run):
    first, second = (
        engine(run, "paths", case, "moe", "live", seed=IN_ORDER).stats["expert_cache"]
        for case in ("tokens", "foretold_by_another_token")
    )
    assert second["guessed_bytes"] == first["guessed_bytes"] > 0


@pytest.mark.builds("release", "asan")
@pytest.mark.parametrize("case", ["graph_of_one_layer", "graph_cut_after_a_router"])
def test_a_graph_can_end_between_a_guess_and_its_use(run, case):
    assert engine(run, "paths", case, "moe").stats["launches"]["in_place"] == 0


@pytest.mark.sim_only
@pytest.mark.builds("release", "asan")
@pytest.mark.parametrize(
    ("vram", "own", "size"), [("96M", None, "0"), ("96M", "64", "64"), ("512M", None, "unset")]
)
def test_a_model_that_spills_is_captured_as_one_graph(run, vram, own, size):
    env = {"GREENBOOST_VRAM": vram, "SIM_VRAM": "1G", "GGML_CUDA_GRAPH_CHUNK_SIZE": own}
    assert run("accel/paths", "size_of_graphs", "moe", "live", env=env).ok().stdout == f"{size}\n"


@pytest.mark.builds("release", "asan")
@both_ways
def test_a_small_batch_uses_the_cache_as_tokens_do(run, way):
    cache = engine(run, "paths", "few_sequences", "moe", way).stats["expert_cache"]
    assert (cache["misses"], cache["gathered_bytes"]) == (LAYERS * 3, 0)
    assert cache["lookups"] > 3 * cache["misses"]


@both_ways
def test_a_prompt_prefetches_what_the_last_one_used(run, way):
    stats = engine(run, "paths", "prompt_after_prompt", "moe", way).stats
    assert stats["launches"]["prefetched"] > 0 or way == "graph"
    assert stats["expert_cache"]["gathered_bytes"] > stats["expert_cache"]["misses"] == 0


@pytest.mark.sim_only
@pytest.mark.builds("release", "asan")
def test_the_next_router_spares_a_prompt_wrong_guesses(run):
    foretold, blind = (
        int(engine(run, "paths", "unlike_prompts", "moe", how).stdout)
        for how in ("foretold", "blind")
    )
    assert 0 < foretold < blind


@pytest.mark.sim_only
@pytest.mark.builds("release")
@both_ways
@pytest.mark.parametrize("seed", [IN_ORDER, 2, 3, 4])
@pytest.mark.parametrize("case", ["many_tokens", "few_sequences"])
def test_upkeep_and_guesses_can_run_in_any_order_beside_the_engine(run, case, way, seed):
    assert accelerated(engine(run, "paths", case, "moe", way, seed=seed)) > 0


@pytest.mark.builds("release")
@pytest.mark.parametrize("case", ["written_after_a_guess", "written_between_prompts"])
def test_a_write_drops_what_was_fetched_on_a_guess(run, case):
    assert engine(run, "staleness", case, "moe").stats["launches"]["in_place"] == 0


@pytest.mark.sim_only
@pytest.mark.builds("release")
def test_a_prompt_does_not_wait_for_a_gpu_that_is_stalled(run):
    launches = engine(run, "paths", "prompt_on_a_slow_gpu", "moe").stats["launches"]
    assert launches["gathered"] > launches["in_place"] == 0


def test_a_prompt_warms_the_cache(run):
    cache = engine(run, "paths", "after_a_prompt", "moe").stats["expert_cache"]
    assert (cache["lookups"], cache["misses"]) == (LAYERS * 4, 0)


@pytest.mark.builds(*USUAL_BUILDS, "tsan")
@both_kinds
@pytest.mark.parametrize(
    "case", ["streams_at_once", "forked_capture", "threads", "reload", "context_reset"]
)
def test_fast_path_is_right_with(run, case, kind):
    result = engine(run, "paths", case, kind)
    assert accelerated(result) > 0
    assert result.stats["exit_bytes"]["ram"] == 0


@pytest.mark.sim_only
@pytest.mark.builds("release")
@both_kinds
@pytest.mark.parametrize("seed", range(2, 6))
@pytest.mark.parametrize("case", ["streams_at_once", "forked_capture"])
def test_other_orders_of_unordered_work(run, case, kind, seed):
    env = {"GREENBOOST_VRAM": f"{VRAM[kind]}B", "SIM_SEED": seed}
    assert accelerated(run("accel/paths", case, kind, env=env).ok()) > 0


@both_kinds
def test_the_cache_yields_to_allocations(run, kind):
    result = engine(run, "paths", "yields_to_allocations", kind, vram=VRAM[kind] + 8 * MIB)
    assert accelerated(result) > 0


@both_kinds
def test_two_models_share_the_card(run, kind):
    assert engine(run, "paths", "two_models", kind, vram=144 * MIB).stats["launches"]["cached"] > 0


def test_short_ram_makes_the_cache_smaller(run):
    ample = engine(run, "paths", "tokens", "moe", "graph", vram=112 * MIB).stats
    short = engine(run, "paths", "tokens", "moe", "graph", vram=112 * MIB, ram="64M").stats
    assert short["peak_bytes"]["ram"] <= 64 * MIB < ample["peak_bytes"]["ram"]
    assert 0 < short["expert_cache"]["peak_bytes"] < ample["expert_cache"]["peak_bytes"]


@both_kinds
def test_a_model_that_fits_is_left_alone(run, kind):
    result = engine(run, "paths", "tokens", kind, "live", vram=256 * MIB)
    assert result.stats["peak_bytes"]["ram"] == accelerated(result) == 0
    assert result.stderr == ""


@pytest.mark.sim_only
@pytest.mark.builds("release")
def test_a_model_files_pages_are_the_first_to_be_evicted_once_uploaded(run):
    spilled, fitting = (
        int(engine(run, "disk", "uploaded_pages_go_cold", "dense", vram=vram).stdout)
        for vram in (48 * MIB, 256 * MIB)
    )
    # A large page that two tensors share stays warm.
    assert spilled < fitting - 10


@both_kinds
def test_accel_off_runs_in_place(run, kind):
    result = engine(run, "paths", "tokens", kind, "live", accel="off")
    assert result.stats["peak_bytes"]["ram"] > 0
    assert accelerated(result) == 0


@pytest.mark.sim_only
def test_a_driver_that_cannot_describe_kernels_runs_in_place(run):
    env = {"GREENBOOST_VRAM": "96M", "SIM_DRIVER_VERSION": 12020}
    result = run("accel/paths", "tokens", "moe", "graph", env=env).ok()
    assert accelerated(result) == 0
    assert result.stderr.count("need driver 550") == 1


def test_launches_outside_any_graph_run_in_place(run):
    result = engine(run, "paths", "without_a_graph", "moe", "live")
    assert accelerated(result) == 0
    assert result.stats["launches"]["in_place"] > 0
    assert result.stderr.count("are not recognised") == 1
    # The experts came back to the VRAM that the cache could not use.
    assert result.stats["moved_bytes"] > 0


@both_kinds
def test_a_layout_that_was_guessed_wrong_is_not_used(run, kind):
    assert accelerated(engine(run, "paths", "shuffled", kind)) == 0


@both_kinds
def test_only_certified_weights_are_copied(run, kind):
    assert accelerated(engine(run, "staleness", "uncertified", kind)) == 0


@both_kinds
@pytest.mark.parametrize(
    "way",
    [
        "copy",
        "blocking_copy",
        "2d_copy",
        "memset",
        "kernel",
        "inner_pointer",
        "node",
        "graph",
        "other_context",
    ],
)
def test_a_write_drops_the_copies(run, kind, way):
    stats = engine(run, "staleness", "written", kind, way).stats
    if kind == "moe":
        assert stats["expert_cache"]["misses"] < stats["expert_cache"]["lookups"] / 2
    else:
        assert stats["launches"]["prefetched"] > 0


@pytest.mark.sim_only
@pytest.mark.builds("release")
@both_kinds
def test_a_launch_whose_parameters_cannot_be_read_counts_as_a_write(run, kind):
    assert accelerated(engine(run, "staleness", "written", kind, "undescribed_kernel")) > 0


def test_integers_that_look_like_an_address_do_not_empty_the_cache(run):
    stats = engine(run, "staleness", "lookalike", "moe").stats
    assert (stats["expert_cache"]["misses"], stats["launches"]["in_place"]) == (2, 0)


@both_kinds
def test_a_write_inside_a_graph_reaches_its_later_launches(run, kind):
    assert accelerated(engine(run, "staleness", "written_within_a_graph", kind)) > 0


@both_kinds
@both_ways
@pytest.mark.parametrize("case", ["tokens", "prompts"])
def test_verify_finds_no_difference(run, case, kind, way):
    result = engine(run, "paths", case, kind, way, accel="verify")
    assert result.stats["verify"]["launches"] >= accelerated(result) > 0
    assert result.stats["verify"]["differences"] == 0


def test_verify_finds_no_difference_in_a_cache_that_evicts_constantly(run):
    stats = engine(run, "paths", "tokens", "moe", "graph", vram=64 * MIB, accel="verify").stats
    assert stats["expert_cache"]["misses"] > 0.6 * stats["expert_cache"]["lookups"] > 0
    assert stats["verify"]["launches"] >= 8 * LAYERS * 2
    assert stats["verify"]["differences"] == 0


def test_verify_finds_a_corrupted_slot(run):
    result = engine(run, "staleness", "corrupt_slot", "moe", accel="verify")
    assert result.stats["verify"]["differences"] == 1
    assert "verify: 1 of" in result.stderr


@pytest.mark.sim_only
@pytest.mark.builds("release")
@both_kinds
@pytest.mark.parametrize(
    ("phase", "stride"), [("start", 3), ("token", 1), ("prompt", 1), ("capture", 1)]
)
def test_a_failed_driver_call_never_gives_a_wrong_result(run, kind, phase, stride):
    result = engine(run, "staleness", "failures", kind, phase, stride)
    assert accelerated(result) > 0
    assert result.stats["launches"]["in_place"] > 0


@both_kinds
def test_the_kv_boundary_follows_the_context(run, kind):
    result = engine(run, "kv", "fills_and_empties", kind, vram=VRAM[kind] + 40 * MIB)
    assert accelerated(result) > 0


@pytest.mark.builds("release", "asan-memfd")
@both_ways
@pytest.mark.parametrize("case", ["alone", "latent", "listed", "between_experts"])
def test_layers_of_the_kv_cache_that_have_spilled_are_staged(run, case, way):
    launches = engine(run, "attention", case, "moe", way, vram=160 * MIB).stats["launches"]
    assert launches["staged"] > launches["in_place"] == 0


@pytest.mark.builds("release")
def test_staged_attention_is_verified(run):
    stats = engine(run, "attention", "alone", "moe", "live", vram=160 * MIB, accel="verify").stats
    assert stats["verify"]["launches"] > stats["verify"]["differences"] == 0


def test_transposed_v_gets_vram_when_much_of_it_is_read(run):
    assert engine(run, "kv", "transposed", "moe", vram=136 * MIB).stats["moved_bytes"] > 0


@pytest.mark.builds("release", "asan")
def test_a_modest_kv_cache_gives_up_only_what_is_not_read(run):
    stats = engine(run, "kv", "modest_cache", "moe").stats
    assert stats["peak_bytes"]["ram"] > 0
    assert stats["moved_bytes"] > 0


@pytest.mark.builds("release", "asan", "asan-memfd")
def test_idle_scratch_gives_its_vram_to_weights(run):
    assert_all_fast(engine(run, "scratch", "follows_the_batch", "dense", vram=88 * MIB), "dense")


@pytest.mark.builds("release")
def test_weights_may_return_under_a_graph_that_stages_them(run):
    assert_all_fast(engine(run, "scratch", "under_an_older_graph", "dense", vram=88 * MIB), "dense")


@pytest.mark.builds("release")
def test_a_matrix_may_move_after_it_was_copied_ahead(run):
    assert_all_fast(engine(run, "scratch", "moves_within_a_step", "dense", vram=80 * MIB), "dense")


@pytest.mark.builds("release")
def test_scratch_that_no_step_describes_stays_in_vram(run):
    assert_all_fast(engine(run, "scratch", "undescribed", "dense", vram=88 * MIB), "dense")


@pytest.mark.builds("release", "memfd")
def test_scratch_that_no_step_has_used_for_long_makes_way_for_the_cache(run):
    assert_all_fast(engine(run, "scratch", "beside_a_cache", "moe", vram=136 * MIB), "moe")


@pytest.mark.builds("release")
def test_a_context_that_cannot_fit_is_named_as_the_cause(run):
    _first_spill, *refusals = engine(run, "kv", "too_long", "moe").messages
    assert len(refusals) == 2
    assert all("out of memory" in line and "-c 8192" in line for line in refusals)
