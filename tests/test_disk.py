"""The disk tier, under a stand-in for ggml. The programs check every result."""

import os
import re
import stat
import subprocess
from itertools import groupby
from pathlib import Path

import pytest

from tests.harness import MIB, ON_GPU, is_tmpfs, sim_seeds
from tests.test_accel import IN_ORDER

pytestmark = pytest.mark.builds("release")

# VRAM and RAM in MiB. The models have 122 MiB of experts, and 63 MiB of dense matrices.
BUDGETS = {"moe": (80, 48), "dense": (52, 16)}
EX_IOERR = 74

both_kinds = pytest.mark.parametrize("kind", BUDGETS)
both_ways = pytest.mark.parametrize("way", ["live", "graph"])


def variables(disk, kind, **settings):
    vram, ram = BUDGETS[kind]
    settings = {"vram": f"{vram}M", "ram": f"{ram}M", "disk": disk} | settings
    return {f"GREENBOOST_{name.upper()}": value for name, value in settings.items()}


def paged(run, disk, program, case, kind, *args, seed=1, **settings):
    env = variables(disk, kind, **settings) | {"SIM_SEED": seed}
    result = run(f"accel/{program}", case, kind, *args, env=env).ok()
    peak = result.stats["peak_bytes"]
    assert peak["vram"] <= int(env["GREENBOOST_VRAM"][:-1]) * MIB
    assert peak["ram"] <= int(env["GREENBOOST_RAM"][:-1]) * MIB
    assert peak["disk"] > 0
    return result


def assert_all_freed(result):
    assert result.stats["exit_bytes"]["ram"] == result.stats["exit_bytes"]["disk"] == 0
    assert result.stats["exit_bytes"]["vram"] < MIB


@both_kinds
@both_ways
@pytest.mark.parametrize("case", ["tokens", "prompts"])
def test_a_model_larger_than_memory_runs(run, disk, case, kind, way):
    result = paged(run, disk, "paths", case, kind, way)
    assert result.stats["launches"]["in_place"] == 0
    assert_all_freed(result)
    assert len(result.messages) == 1
    assert "is on disk" in result.stderr


@pytest.mark.builds("asan")
@both_kinds
@pytest.mark.parametrize("case", ["every_layout", "context_reset", "forked_capture"])
def test_it_is_right_with(run, disk, case, kind):
    assert paged(run, disk, "paths", case, kind, "graph").stats["launches"]["in_place"] == 0


@pytest.mark.builds("tsan")
def test_threads_share_the_disk(run, disk):
    assert paged(run, disk, "paths", "threads", "dense").stats["disk"]["read_bytes"] > 0


@both_kinds
@pytest.mark.parametrize("seed", sim_seeds(2))
def test_streams_share_the_disk(run, disk, kind, seed):
    assert paged(run, disk, "paths", "streams_at_once", kind, seed=seed).stats["disk"]["read_bytes"]


def test_two_models_share_the_disk(run, disk):
    stats = paged(run, disk, "paths", "two_models", "dense", vram="112M", ram="64M").stats
    assert stats["launches"]["cached"] > 0


@both_ways
def test_experts_that_the_cache_cannot_serve_are_gathered(run, disk, way):
    result = paged(run, disk, "paths", "more_ids_than_slots", "moe", way, ram="40M")
    assert result.stats["launches"]["gathered"] > 0
    assert "have left the disk" not in result.stderr


@both_ways
@pytest.mark.parametrize(("case", "rung"), [("scans", "gathered"), ("peeks", "staged")])
def test_a_kernel_that_fails_probation_is_still_served(run, disk, case, rung, way):
    result = paged(run, disk, "probation", case, "moe", way)
    launches = result.stats["launches"]
    assert launches[rung] > launches["cached"] == launches["in_place"] == 0
    assert result.stats["probation"]["failed"] > 0
    assert "have left the disk" not in result.stderr


def test_a_prompt_that_cannot_be_tried_is_staged_whole(run, disk):
    stats = paged(run, disk, "probation", "prompt_captured_at_once", "moe", "graph").stats
    assert stats["launches"]["staged"] > stats["launches"]["gathered"] == 0


@both_kinds
def test_weights_that_are_converted_for_cublas_stay_on_disk(run, disk, kind):
    result = paged(run, disk, "converting", "every_layer", kind, ram=f"{BUDGETS[kind][1] - 8}M")
    assert "have left the disk" not in result.stderr
    assert_all_freed(result)


@both_kinds
def test_a_whole_copy_is_used_again_only_while_it_is_true(run, disk, kind):
    assert paged(run, disk, "converting", "one_tensor_again", kind).stats["launches"]["staged"]


def test_only_the_misses_are_read(run, disk):
    stats = paged(run, disk, "paths", "few_experts", "moe", "graph").stats
    # Each third of an expert is read in whole pages of 64 KiB.
    slack = stats["expert_cache"]["misses"] * 3 * 2 * 65536
    # Probation has read one layer of each of the two shapes whole.
    slack += stats["peak_bytes"]["disk"] // 3
    assert 0 < stats["disk"]["read_bytes"] <= stats["expert_cache"]["fetched_bytes"] + slack


def test_ram_caches_experts(run, disk):
    small, large = (
        paged(run, disk, "paths", "tokens", "moe", "graph", vram="74M", ram=ram).stats
        for ram in ("36M", "72M")
    )
    assert large["disk"]["cache_peak_bytes"] > small["disk"]["cache_peak_bytes"]
    assert large["disk"]["read_bytes"] < small["disk"]["read_bytes"]


@pytest.mark.builds("release", "tsan")
@both_ways
def test_what_vram_evicts_goes_back_to_ram(run, disk, way):
    stats = paged(run, disk, "paths", "many_tokens", "moe", way).stats
    assert 0 < stats["disk"]["returned_bytes"] < stats["expert_cache"]["fetched_bytes"]


@pytest.mark.builds("release", "tsan")
@both_ways
def test_guesses_start_reads_and_take_only_what_has_arrived(run, disk, way):
    """In this order a guess runs as soon as it can, before the disk has answered."""
    stats = paged(run, disk, "paths", "many_tokens", "moe", way, seed=IN_ORDER, vram="104M").stats
    assert stats["disk"]["read_ahead_bytes"] > 0
    assert 0 < stats["expert_cache"]["guessed_bytes"] < stats["expert_cache"]["fetched_bytes"]
    assert stats["disk"]["returned_bytes"] > 0


@both_ways
@pytest.mark.parametrize("seed", sim_seeds(2))
def test_tokens_that_read_ahead_are_right_in_any_order(run, disk, way, seed):
    stats = paged(run, disk, "paths", "many_tokens", "moe", way, seed=seed, vram="104M").stats
    assert stats["disk"]["read_ahead_bytes"] > 0


@pytest.mark.builds("release", "tsan")
def test_a_thread_answers_for_tokens_and_sleeps_when_none_comes(run, disk):
    assert paged(run, disk, "disk", "late_token", "moe").stdout == "1\n"


def test_the_program_sees_none_of_its_waits_but_its_own(run, disk):
    assert paged(run, disk, "disk", "node_types", "moe").stdout == "1\n"


def test_a_graph_that_waits_for_that_thread_can_be_updated(run, disk):
    assert paged(run, disk, "paths", "updated_graph", "moe").stats["launches"]["in_place"] == 0


@pytest.mark.sim_only
def test_host_functions_answer_where_streams_cannot_wait_for_memory(run, disk):
    refusal = {"SIM_FAIL_CALL": "cuStreamWaitValue32_v2", "SIM_FAIL_AT": "1+"}
    result = run("accel/disk", "late_token", "moe", env=variables(disk, "moe") | refusal).ok()
    assert result.stdout == "0\n"
    assert result.stats["expert_cache"]["misses"] > 0


def test_what_ram_could_keep_of_the_upload_is_not_read_again(run, disk):
    stats = paged(run, disk, "paths", "prompts", "moe", "live", ram="64M").stats
    cache, on_disk = stats["disk"]["cache_peak_bytes"], stats["peak_bytes"]["disk"]
    assert 0 < stats["disk"]["read_bytes"] < on_disk - cache * 3 / 4


@pytest.mark.builds("release", "tsan")
def test_memory_that_has_room_for_all_experts_fills_up_and_reads_none_twice(run, disk):
    stats = paged(run, disk, "disk", "room_for_all", "moe", ram="128M").stats
    assert 0 < stats["disk"]["read_ahead_bytes"] < stats["disk"]["read_bytes"]
    assert stats["disk"]["read_bytes"] < stats["peak_bytes"]["disk"] - 32 * MIB


def test_a_prompt_reads_ahead_and_across_layers_if_its_batches_repeat(run, disk):
    random, similar = (
        paged(run, disk, "paths", case, "moe", "live", vram="68M", ram="40M").stats["disk"]
        for case in ("separate_prompts", "similar_prompts")
    )
    shares = [reads["read_ahead_bytes"] / reads["read_bytes"] for reads in (random, similar)]
    assert 1 / 4 < shares[0] < shares[1]


def test_a_model_that_fits_in_memory_does_not_use_it(run, disk):
    result = run("accel/paths", "tokens", "moe", "live", env=variables(disk, "moe", ram="1G")).ok()
    assert result.stats["peak_bytes"]["disk"] == result.stats["disk"]["cache_peak_bytes"] == 0


def test_verify_passes_over_what_has_no_in_place_result(run, disk):
    stats = paged(run, disk, "paths", "tokens", "moe", "live", accel="verify").stats
    assert stats["launches"]["cached"] > stats["verify"]["differences"] == 0


@both_kinds
def test_weights_from_a_mapped_file_are_not_written(run, disk, kind):
    stats = paged(run, disk, "disk", "from_a_file", kind, "shared").stats
    assert stats["disk"]["written_bytes"] < stats["peak_bytes"]["disk"] / 100


@pytest.mark.sim_only
@both_kinds
def test_a_thread_with_a_small_stack_can_load_and_run(run, disk, kind):
    env = variables(disk, kind) | {"TEST_STACK": 24 * 1024}
    assert (
        run("accel/disk", "from_a_file", kind, "shared", env=env).ok().stats["disk"]["read_bytes"]
    )


def test_a_private_mapping_is_not_trusted_to_match_its_file(run, disk):
    stats = paged(run, disk, "disk", "from_a_file", "dense", "private").stats
    assert stats["disk"]["written_bytes"] >= stats["peak_bytes"]["disk"] - 2 * MIB


@pytest.mark.parametrize(("how", "why"), [("truncated", "too soon"), ("rewritten", "has changed")])
def test_a_bad_read_stops_the_program(run, disk, how, why):
    result = run("accel/disk", "file_spoiled", "moe", how, env=variables(disk, "moe"))
    assert result.status == EX_IOERR
    assert "model.bin" in result.messages[-1]
    assert why in result.messages[-1]


def test_a_file_whose_weights_are_the_same_does_not(run, disk):
    stats = paged(run, disk, "disk", "file_touched", "dense").stats
    assert stats["disk"]["written_bytes"] < stats["peak_bytes"]["disk"] / 100


@pytest.mark.parametrize(
    ("file", "then", "status"),
    [
        ("spill", "read", EX_IOERR),
        ("spill", "write", EX_IOERR),
        ("spill", "free", 0),
        ("model.bin", "read", EX_IOERR),
        ("model.bin", "free", 0),
    ],
)
def test_a_descriptor_that_the_program_has_reused_is_left_alone(run, disk, file, then, status):
    part = disk.resolve() if file == "spill" else file
    env = variables(disk, "dense")
    result = run("accel/disk", "descriptors_reused", "dense", part, then, env=env)
    assert result.status == status, result.stderr
    assert ("has closed its descriptor" in result.stderr) == bool(status)
    with (run.home / "own").open("rb") as own, pytest.raises(OSError, match="No such device"):
        os.lseek(own.fileno(), 0, os.SEEK_DATA)


def test_the_spill_file_does_not_take_the_place_of_stdout(run, disk):
    assert paged(run, disk, "disk", "stdout_closed", "dense").stats["disk"]["written_bytes"]


@pytest.mark.builds("asan")
@both_kinds
def test_copies_and_memsets_reach_the_disk(run, disk, kind):
    assert paged(run, disk, "disk", "random_writes", kind, 1).stats["disk"]["written_bytes"] > 0


@pytest.mark.builds("release", "asan", "tsan")
@both_kinds
def test_they_do_not_wait_for_a_stream_that_waits_for_the_host(run, disk, kind):
    assert paged(run, disk, "disk", "copies_behind_a_stall", kind).stats["disk"]["written_bytes"]


def test_a_write_that_fails_after_its_call_stops_the_program(run, disk):
    result = run("accel/disk", "late_write_fails", "dense", env=variables(disk, "dense"))
    assert result.status == EX_IOERR, result.stderr
    assert "cannot write weights" in result.messages[-2]


@both_kinds
def test_a_kernel_that_is_not_known_gets_its_tensor_back(run, disk, kind):
    assert "have left the disk" in paged(run, disk, "disk", "recalled", kind).stderr


def test_what_cannot_reach_the_disk_is_refused_and_changes_nothing(run, disk):
    _spill, value, memset, kernel = paged(run, disk, "disk", "refusals", "moe").messages
    assert "write of a value cannot reach" in value
    assert "in a graph cannot reach" in memset
    assert "the kernel bump" in kernel
    assert "being captured" in kernel


def test_a_launch_fails_if_its_weights_cannot_come_back(run, disk):
    result = paged(run, disk, "disk", "too_much_to_recall", "moe", vram="64M")
    assert "raise --ram" in result.messages[-1]


@pytest.mark.sim_only
def test_an_access_that_was_not_seen_faults(run, disk):
    result = run("accel/disk", "unseen_access_faults", "moe", env=variables(disk, "moe"))
    assert result.status == 0, result.stderr


def test_the_cache_in_ram_yields_to_allocations(run, disk):
    stats = paged(run, disk, "disk", "cache_yields", "moe", 36, vram="74M", ram="72M").stats
    assert stats["disk"]["cache_peak_bytes"] > 56 * MIB
    assert stats["refused_allocations"] == 0


def test_the_cache_in_ram_yields_to_pinned_and_fixed_memory(run, disk):
    settings = {"vram": "74M", "ram": "72M", "log": "info"}
    api = run.directory / "libgreenboost.so"
    result = paged(run, disk, "disk", "cache_yields_to_ram", "moe", 32, api, **settings)
    sizes = [float(mib) for mib in re.findall(r"of the disk holds (\S+) MiB", result.stderr)]
    # It shrinks for the one, grows back, and shrinks for the other.
    assert [large for large, _ in groupby(mib > 48 for mib in sizes)] == [True, False, True, False]


@pytest.mark.parametrize(("kind", "vram"), [("moe", "64M"), ("dense", "52M")])
def test_it_runs_when_the_program_has_taken_all_other_memory(run, disk, kind, vram):
    result = paged(run, disk, "disk", "memory_filled_first", kind, vram=vram)
    assert "have left the disk" not in result.stderr


@pytest.mark.parametrize(
    ("kind", "kib", "accel"), [("dense", 2560, "on"), ("moe", 300, "on"), ("moe", 2560, "verify")]
)
def test_cublas_reads_a_copy_of_what_is_on_disk(run, disk, kind, kib, accel):
    blas, ram = run.path("libs/blas.so"), f"{BUDGETS[kind][1] + 8}M"
    result = paged(run, disk, "disk", "through_cublas", kind, blas, kib, ram=ram, accel=accel)
    assert_all_freed(result)


def test_it_waits_for_another_streams_product_to_do_so(run, disk):
    blas, ram = run.path("libs/blas.so"), f"{BUDGETS['dense'][1] + 8}M"
    assert_all_freed(
        paged(run, disk, "disk", "cublas_behind_a_slow_stream", "dense", blas, ram=ram)
    )


@pytest.mark.sim_only
def test_it_works_beside_a_peer(run, disk):
    env = variables(disk, "moe", vram="56M", ram="32M", peer=1) | {"SIM_GPUS": 2, "SIM_NVLINK": 1}
    peak = run("accel/disk", "memory_filled_first", "moe", env=env).ok().stats["peak_bytes"]
    assert peak["disk"] > 0
    assert peak["peer"] > 0
    assert peak["ram"] <= 32 * MIB


def test_a_freed_model_leaves_no_file_open(run, disk):
    assert_all_freed(paged(run, disk, "disk", "nothing_is_left_open", "dense"))


@pytest.mark.sim_only
@pytest.mark.parametrize(
    ("kind", "phase", "stride"),
    [("dense", "start", 23), ("dense", "token", 5), ("moe", "token", 3)],
)
def test_a_failed_driver_call_never_gives_a_wrong_result(run, disk, kind, phase, stride):
    launches = paged(run, disk, "staleness", "failures", kind, phase, stride).stats["launches"]
    assert launches["cached" if kind == "moe" else "staged"]


@pytest.mark.parametrize(
    ("how", "settings", "why"),
    [
        ("full", {"disk_size": "512M"}, "no room for the weights in"),
        ("small", {"disk_size": "8M", "ram": "32M"}, "8.0 MiB on disk"),
        ("tmpfs", {"disk": "/dev/shm", "ram": "32M"}, "/dev/shm is a tmpfs"),
        ("absent", {"disk": "/proc/absent", "ram": "32M"}, "cannot make a file in /proc/absent"),
        ("off", {"accel": "off", "ram": "32M"}, "--accel is off"),
    ],
)
def test_a_disk_that_cannot_help_is_out_of_memory(run, disk, how, settings, why):
    if how == "tmpfs" and not is_tmpfs("/dev/shm"):
        pytest.skip("/dev/shm is no tmpfs")
    env = variables(disk, "moe") | {f"GREENBOOST_{k.upper()}": v for k, v in settings.items()}
    result = run("accel/disk", "does_not_fit", "moe", how, env=env).ok()
    assert why in result.stderr
    assert "out of memory" in result.messages[-1]


@pytest.mark.parametrize(
    ("vram", "ram", "models", "accepted"),
    [("44M", "48M", "M", ""), ("64M", "190M", "MM", "M"), ("64M", "150M", "MD", "MD")],
)
def test_what_is_accepted_runs(run, disk, vram, ram, models, accepted):
    env = variables(disk, "moe", vram=vram, ram=ram)
    result = run("accel/disk", "what_loads_runs", models, env=env).ok()
    assert result.stdout == accepted
    assert ("more VRAM for the buffers" in result.stderr) == (accepted != models)


def test_a_directory_that_was_missing_is_tried_again(run, disk):
    result = paged(run, "late", "disk", "directory_comes_late", "moe", disk, ram="32M")
    assert result.stderr.count("cannot make a file in") == 1


def test_it_counts_as_free_memory(run, disk):
    result = paged(run, disk, "disk", "capacity", "moe", disk_size="200M")
    total, before, after, model = map(int, result.stdout.split())
    assert 200 + 100 < before <= total == 200 + sum(BUDGETS["moe"])
    assert 0 < after <= before - model


def test_it_does_not_count_for_a_program_with_no_adapter(run, disk):
    with_disk, without = (
        run("scenarios/capacity", "report", env=variables(directory, "moe")).ok()
        for directory in (disk, None)
    )
    assert with_disk.stdout == without.stdout
    assert with_disk.stderr.count("--disk is not used") == 1


@pytest.mark.skipif(ON_GPU, reason="a killed process is slow to leave a GPU")
def test_the_spill_file_is_private_and_has_no_name(run, disk):
    env = run.environment() | {"LD_PRELOAD": run.shim} | variables(disk, "dense")
    env = {name: str(value) for name, value in env.items()}
    command = [run.path("accel/disk"), "waits", "dense"]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "loaded\n"
            fds = Path(f"/proc/{process.pid}/fd").iterdir()
            files = [fd.stat() for fd in fds if fd.readlink().is_relative_to(disk.resolve())]
        finally:
            process.kill()
    assert {(stat.S_IMODE(file.st_mode), file.st_nlink) for file in files} == {(0o600, 0)}
