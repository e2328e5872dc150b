"""A failure that has passed is not remembered."""

import pytest

from tests.harness import MIB, POOL_LOADED, on_small_card
from tests.holding import eventually, holding, shown
from tests.test_host import GIB, set_memory, with_memory

pytestmark = [pytest.mark.builds("release", "asan"), pytest.mark.sim_only]


def test_an_error_is_told_again_after_a_flood(run):
    *earlier, last = on_small_card(run, "passing", "refused_again_later").messages
    assert "2.0 GiB was asked for" in last
    told = sum("1.0 GiB was asked for" in line for line in earlier)
    left_out = sum(int(line.split()[-1]) for line in earlier if "left out" in line)
    assert 5 <= told < left_out == 100 - told


@pytest.mark.parametrize("when", ["lookup", "query", "budget"])
def test_a_moment_without_descriptors(run, when):
    (run.home / "config").mkdir()
    (run.home / "config/greenboost.conf").write_text("[program passing]\nvram = 64M\n")
    result = run("scenarios/passing", "out_of_descriptors", when).ok()
    assert result.stats["peak_bytes"]["ram"] >= 32 * MIB
    assert all("is full" in line for line in result.messages)


def test_a_lender_is_found_after_such_a_moment(run):
    env = {"SIM_GPUS": 2, "SIM_NVLINK": 1, "GREENBOOST_PEER": 1}
    result = on_small_card(run, "passing", "out_of_descriptors", "query", **env)
    assert result.stats["peak_bytes"]["peer"] >= 32 * MIB


@pytest.mark.builds("release")
@pytest.mark.skipif(POOL_LOADED, reason="this machine has the module loaded")
def test_a_moment_without_ram(run):
    how = {"prefix": with_memory(run, 40 * GIB, GIB), "GREENBOOST_RAM": ""}
    with holding(run, program="scenarios/passing", fresh=True, **how) as holder:
        assert not holder.work()
        set_memory(run, 40 * GIB, 30 * GIB)
        assert holder.work()


@pytest.mark.builds("release")
def test_status_finds_a_process_whose_record_could_not_be_made_at_first(run):
    env = {"GREENBOOST_LEDGER": run.home / "later/ledger"}
    with holding(run, **env) as holder:
        (run.home / "later").mkdir()
        eventually(lambda: shown(run, holder.pid, **env)["bytes"]["ram"])
        assert shown(run, holder.pid, **env)["bytes"]["ram"] == holder.work()


@pytest.mark.builds("release", "memfd")
@pytest.mark.parametrize(("failing", "spills"), [("1", True), ("1+", False)])
def test_a_backend_is_tested_again_after_a_failed_call(run, failing, spills):
    env = {"SIM_FAIL_CALL": "cuMemcpyDtoHAsync_v2", "SIM_FAIL_AT": failing}
    env["GREENBOOST_BACKEND"] = run.backend
    with holding(run, program="scenarios/passing", fresh=True, **env) as holder:
        assert [holder.work(), holder.work()] == [False, spills]
        assert holder.finish().count("failed its self-test") == 1


@pytest.mark.builds("memfd")
@pytest.mark.parametrize(
    ("which", "cause"),
    [
        ("mappings", "vm.max_map_count"),
        ("addresses", "ulimit -v"),
        ("files", "ulimit -n"),
    ],
)
def test_a_limit_of_the_system_is_named(run, which, cause):
    assert cause in on_small_card(run, "passing", "at_a_limit", which).messages[-1]


@pytest.mark.builds("release")
@pytest.mark.parametrize("case", ["capture", "many_captures"])
def test_memory_moves_again_after_a_capture_for_which_there_was_no_memory(run, case):
    assert on_small_card(run, "starved", case).stats["exit_bytes"]["ram"] == 0


@pytest.mark.builds("release")
def test_an_allocation_that_the_heap_fails_in_does_not_wait_for_the_gpu(run):
    assert on_small_card(run, "starved", "allocation").stats["peak_bytes"]["vram"]
