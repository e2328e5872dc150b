"""NVML agrees with CUDA, and processes agree with each other."""

import sys

import pytest

from tests.harness import MIB, SMALL_CARD, Runner, on_small_card

pytestmark = pytest.mark.builds("release", "asan")
both_routes = pytest.mark.parametrize("route", ["handle", "default"])

PYNVML = """
import pynvml
pynvml.nvmlInit()
card = pynvml.nvmlDeviceGetHandleByIndex(0)
print(pynvml.nvmlDeviceGetMemoryInfo(card).total)
print(pynvml.nvmlDeviceGetMemoryInfo(card, pynvml.nvmlMemory_v2).total)
assert "libcud" not in open("/proc/self/maps").read()
"""


@both_routes
@pytest.mark.parametrize("report", ["all", "real"])
def test_discovery_agrees_and_pins_nothing(run: Runner, route: str, report: str) -> None:
    result = run(
        "scenarios/nvml", "discover", route, env=SMALL_CARD | {"GREENBOOST_REPORT": report}
    )
    assert (result.ok().stderr, result.stats) == ("", None)
    assert not (run.home / "ledger").exists()


@pytest.mark.sim_only
def test_nvml_agrees_about_a_whole_card(run: Runner) -> None:
    assert (
        run("scenarios/nvml", "discover", "handle", env={"GREENBOOST_RAM": "1M"}).ok().stderr == ""
    )


@both_routes
def test_nvml_follows_allocations(run: Runner, route: str) -> None:
    assert on_small_card(run, "nvml", "follows_allocations", route).stats["peak_bytes"]["ram"] > 0


def test_a_forked_child_is_told_of_the_real_card(run: Runner) -> None:
    assert on_small_card(run, "nvml", "in_a_forked_child", "handle").stats["peak_bytes"]["ram"] > 0


@both_routes
def test_odd_calls_get_nvmls_own_answers(run: Runner, route: str) -> None:
    alone = run("scenarios/nvml", "odd_calls", route, shim=False).ok()
    assert run("scenarios/nvml", "odd_calls", route, env=SMALL_CARD).ok().stdout == alone.stdout


@pytest.mark.sim_only
@pytest.mark.builds("release")
@pytest.mark.parametrize(
    ("env", "total"),
    [({}, 192), ({"SIM_DRIVER_VERSION": 11080}, 262), ({"GREENBOOST_RAM": "lots"}, 262)],
)
def test_nvml_in_a_program_without_cuda(run: Runner, env: dict[str, object], total: int) -> None:
    result = run(sys.executable, "-c", PYNVML, env=SMALL_CARD | env).ok()
    assert result.stdout.split() == [str(total * MIB)] * 2
    assert result.stderr.count("standing aside") == len(env)


@pytest.mark.sim_only
@pytest.mark.builds("release", "asan", "memfd")
def test_free_memory_follows_other_processes(run: Runner) -> None:
    result = on_small_card(run, "processes", "free_memory_follows_others")
    [refusal] = [line for line in result.messages if "out of memory" in line]
    assert "other GreenBoost processes hold 82.0 MiB" in refusal


def test_processes_that_race_never_get_the_same_ram(run: Runner) -> None:
    assert (
        run("scenarios/processes", "race", env=SMALL_CARD).ok().stderr.count("out of memory") >= 8
    )


def test_an_unusable_ledger_is_reported_and_stops_nothing(run: Runner) -> None:
    result = on_small_card(run, "spill", "spills", GREENBOOST_LEDGER="missing/ledger")
    assert result.stderr.count(f"cannot use the ledger {run.home}/missing/ledger: No such") == 1
