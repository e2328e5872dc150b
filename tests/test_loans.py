"""--peer: the VRAM of other GPUs as a tier."""

import itertools
import json

import pytest

from tests.harness import MIB, NOTHING, SMALL_CARD, USUAL_BUILDS, Result, Runner

pytestmark = pytest.mark.builds("release")

GRANULE = 2 * MIB
# Smaller than SMALL_CARD, so that filling four of them is quick.
TINY_CARDS = {"GREENBOOST_VRAM": "24M", "GREENBOOST_RAM": "16M"}


def take_all(run: Runner, peer: str, borrower: int = 0, **env: object) -> Result:
    env = TINY_CARDS | {"GREENBOOST_PEER": peer, "SIM_GPUS": 2} | env
    result = run("scenarios/loans", "take_all", borrower, env=env).ok()
    assert result.stats["exit_bytes"] == NOTHING
    return result


def order(result: Result) -> str:
    """Who holds the allocation, from its hottest part to its coldest."""
    return "".join(holder for holder, _ in itertools.groupby(result.stdout))


@pytest.mark.sim_only
@pytest.mark.builds(*USUAL_BUILDS)
@pytest.mark.parametrize(
    "case", ["looks_like_one_allocation", "counted_once", "moves_out_and_back", "lender_is_reset"]
)
def test_lent_memory(run: Runner, case: str) -> None:
    env = SMALL_CARD | {"GREENBOOST_PEER": 1, "SIM_GPUS": 2, "SIM_NVLINK": 1}
    peak = run("scenarios/loans", case, 0, env=env).ok().stats["peak_bytes"]
    assert 0 < peak["peer"] <= 64 * MIB


def test_a_peer_is_used_or_the_cause_is_named(run: Runner) -> None:
    result = take_all(run, "1")
    assert ("1" in result.stdout) != ("GPU 1 cannot lend to GPU 0" in result.stderr)


@pytest.mark.sim_only
@pytest.mark.parametrize(
    ("peer", "borrower", "machine", "expected"),
    [
        ("1", 0, {"SIM_NVLINK": 1, "SIM_P2P": 0}, "01r"),
        ("1", 0, {"SIM_P2P": 30}, "01r"),
        ("1", 0, {"SIM_P2P": 12}, "0r1"),
        ("0", 1, {"SIM_P2P": 30}, "10r"),
        ("none", 0, {}, "0r"),
        # Two NVLink pairs, with PCIe between them.
        ("0,1,3", 2, {"SIM_GPUS": 4, "SIM_NVLINK": 1, "SIM_P2P": 12}, "23r01"),
        ("0,1,3", 2, {"SIM_GPUS": 4, "SIM_NVLINK": 1, "SIM_P2P": 30}, "2301r"),
        ("0,1,3", 2, {"SIM_GPUS": 4, "SIM_NVLINK": 1, "SIM_P2P": 60}, "2301r"),
        ("0,1,3", 2, {"SIM_GPUS": 4, "SIM_NVLINK": 1, "SIM_P2P": 0}, "23r"),
        ("1,2,3", 0, {"SIM_GPUS": 4, "SIM_NVLINK": 1, "SIM_P2P": 12, "SIM_LIAR": 2}, "01r3"),
    ],
)
def test_the_fastest_tier_gets_the_hottest_memory(
    run: Runner, peer: str, borrower: int, machine: dict[str, int], expected: str
) -> None:
    assert order(take_all(run, peer, borrower, **machine)) == expected


@pytest.mark.sim_only
def test_a_peer_alone_is_enough(run: Runner) -> None:
    result = take_all(run, "1", GREENBOOST_RAM="0B")
    assert order(result) == "01"
    assert result.stats["peak_bytes"]["ram"] == 0
    assert result.messages[0].endswith("on other GPUs")


@pytest.mark.sim_only
def test_the_lender_keeps_its_headroom(run: Runner) -> None:
    result = take_all(run, "1", GREENBOOST_VRAM=None, GREENBOOST_HEADROOM="20M", SIM_VRAM="64M")
    assert 30 * MIB < result.stdout.count("1") * GRANULE <= 44 * MIB


@pytest.mark.sim_only
@pytest.mark.parametrize(
    ("peer", "machine", "cause"),
    [
        ("1", {"SIM_P2P": 0}, "GPU 1 cannot lend to GPU 0: the driver refuses peer access"),
        ("1", {"SIM_LIAR": 1}, "claims peer access, but a test of it failed"),
        ("5", {}, "there is no GPU 5"),
        ("0,1", {}, "names every GPU"),
    ],
)
def test_an_unusable_peer_is_explained_once_and_ram_takes_over(
    run: Runner, peer: str, machine: dict[str, int], cause: str
) -> None:
    result = take_all(run, peer, **machine)
    assert result.stderr.count(cause) == 1
    assert order(result) == "0r"
    assert result.stats["peak_bytes"]["peer"] == 0


@pytest.mark.sim_only
@pytest.mark.parametrize(("kind", "path"), [("moe", "cached"), ("dense", "staged")])
def test_the_fast_path_reads_lent_memory(run: Runner, kind: str, path: str) -> None:
    env = {"GREENBOOST_PEER": "1,2", "GREENBOOST_RAM": "0B", "SIM_GPUS": 3}
    env["GREENBOOST_VRAM"] = "96M" if kind == "moe" else "48M"
    stats = run("accel/paths", "tokens", kind, "graph", env=env).ok().stats
    assert stats["launches"][path] > stats["launches"]["in_place"] == 0
    assert stats["peak_bytes"]["peer"] > stats["peak_bytes"]["ram"] == 0


@pytest.mark.sim_only
def test_the_kv_boundary_follows_the_context_with_nothing_in_ram(run: Runner) -> None:
    env = {"GREENBOOST_PEER": "1,2,3", "GREENBOOST_RAM": "0B", "GREENBOOST_VRAM": "136M"}
    stats = run("accel/kv", "fills_and_empties", "moe", env=env | {"SIM_GPUS": 4}).ok().stats
    assert stats["peak_bytes"]["peer"] > stats["peak_bytes"]["ram"] == 0


@pytest.mark.sim_only
@pytest.mark.parametrize("call", ["cuDevicePrimaryCtxRetain", "cuMemCreate", "cuMemSetAccess"])
def test_a_failed_driver_call_leaks_nothing(run: Runner, call: str) -> None:
    env = {"GREENBOOST_VRAM": "16M", "GREENBOOST_RAM": "8M", "GREENBOOST_PEER": 1}
    env |= {"SIM_GPUS": 2, "SIM_P2P": 30, "SIM_FAIL_CALL": call}
    trials = int(run("scenarios/sweep", "each_call", 0, env=env).ok().stdout)
    summaries = [json.loads((run.home / f"{n + 1}.json").read_text()) for n in range(trials + 1)]
    assert all(summary["exit_bytes"] == NOTHING for summary in summaries)
    assert trials > 0 < summaries[-1]["peak_bytes"]["peer"]


@pytest.mark.sim_only
@pytest.mark.parametrize(
    ("call", "nth", "expected"),
    [
        # Out of memory, so the test is made again.
        ("cuEventCreate", 2, "01r"),
        ("cuMemCreate", 2, "01r"),
        # So it is after any other error, and one that lasts keeps the lender out.
        ("cuEventElapsedTime", 1, "01r"),
        ("cuEventElapsedTime", "1+", "0r"),
    ],
)
def test_a_peer_waits_for_a_test_that_passes(
    run: Runner, call: str, nth: int | str, expected: str
) -> None:
    assert order(take_all(run, "1", SIM_P2P=30, SIM_FAIL_CALL=call, SIM_FAIL_AT=nth)) == expected
