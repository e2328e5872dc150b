"""What a program is told about memory, the limits, and when the shim stands aside."""

import pytest

from tests.harness import MIB, SMALL_CARD, Result, Runner

PROGRAM = "scenarios/capacity"
OUT_OF_MEMORY = 2
SLACK = 8
sim_only = pytest.mark.sim_only


def reported(result: Result) -> tuple[float, float]:
    """Free and total, in MiB."""
    free, total = map(int, result.ok().stdout.split())
    return free / MIB, total / MIB


@pytest.mark.parametrize(
    ("report", "free", "total"),
    [
        ("auto", 192 - SLACK, 192),
        pytest.param("all", 192 - SLACK, 192, marks=sim_only),
        ("real", 64 - SLACK, 64),
        pytest.param("100M", 100, 100, marks=sim_only),
        # The total is the user's word, but what is called free must exist.
        pytest.param("1G", 192 - SLACK, 1024, marks=sim_only),
    ],
)
def test_reported_capacity(run: Runner, report: str, free: int, total: int) -> None:
    result = run(PROGRAM, "report", env=SMALL_CARD | {"GREENBOOST_REPORT": report})
    assert reported(result) == (free, total)


@pytest.mark.parametrize(
    ("report", "block", "expected"),
    [
        ("all", 1024, 192 - SLACK),
        ("all", 6, 192 - SLACK),
        pytest.param("all", 2, 192 - SLACK, marks=sim_only),
        pytest.param("all", 30, 192 - SLACK, marks=sim_only),
        # Whole granules, of which the program has touched one.
        pytest.param("real", 1024, 62 - SLACK, marks=sim_only),
        pytest.param("real", 6, 62 - SLACK, marks=sim_only),
    ],
)
def test_all_that_is_reported_free_can_be_used(
    run: Runner, report: str, block: int, expected: int
) -> None:
    env = SMALL_CARD | {"GREENBOOST_REPORT": report}
    result = run(PROGRAM, "take_all", block * MIB, env=env).ok()
    assert int(result.stdout) / MIB == pytest.approx(expected, abs=0.01)
    assert (result.stats["peak_bytes"]["ram"] == 0) == (report == "real")


def test_odd_calls_get_the_drivers_own_answers(run: Runner) -> None:
    alone = run(PROGRAM, "odd_calls", shim=False).ok()
    assert run(PROGRAM, "odd_calls", env=SMALL_CARD).ok().stdout == alone.stdout


@pytest.mark.parametrize(
    "size",
    [100 * MIB, pytest.param(1 << 40, marks=sim_only), pytest.param(2**64 - 1, marks=sim_only)],
)
def test_too_much_is_refused_with_one_helpful_line(run: Runner, size: int) -> None:
    result = run(PROGRAM, "too_much", size, env=SMALL_CARD).ok()
    _first_spill, line = result.messages
    assert line.startswith("greenboost: out of memory: ")
    assert "88.0 MiB is left of 64.0 MiB of VRAM and 128.0 MiB of RAM" in line
    assert "--ram" in line
    assert result.stats["refused_allocations"] == 1


def try_alloc(run: Runner, mib: int, **env: object) -> tuple[int, Result]:
    result = run(PROGRAM, "try_alloc", mib * MIB, env=env).ok()
    return int(result.stdout), result


@sim_only
def test_a_bare_preload_needs_no_settings(run: Runner) -> None:
    assert run(PROGRAM, "try_alloc", 300 * MIB, shim=False).ok().stdout == f"{OUT_OF_MEMORY}\n"
    error, result = try_alloc(run, 300, GREENBOOST_STATS=None)
    assert error == 0
    assert len(result.messages) == 1


@sim_only
def test_headroom_is_left_on_a_shared_card(run: Runner) -> None:
    result = run(PROGRAM, "shared_card", 32 * MIB, env={"GREENBOOST_HEADROOM": "32M"}).ok()
    assert result.stats["peak_bytes"]["ram"] >= 32 * MIB


@sim_only
def test_no_ram_budget_means_no_spill(run: Runner) -> None:
    error, result = try_alloc(run, 96, GREENBOOST_VRAM="64M", GREENBOOST_RAM="0")
    assert error == OUT_OF_MEMORY
    assert result.stats["peak_bytes"]["ram"] == 0


@sim_only
def test_a_refusal_by_the_driver_is_not_blamed_on_the_budget(run: Runner) -> None:
    call = "cuMemCreate" if run.backend == "driver" else "cuMemHostRegister_v2"
    full = {"SIM_FAIL_CALL": call, "SIM_FAIL_AT": "10+"}
    error, result = try_alloc(run, 96, **SMALL_CARD, **full, GREENBOOST_BACKEND=run.backend)
    assert error == OUT_OF_MEMORY
    [line] = result.messages
    assert "the driver refused" in line
    assert "--ram" not in line


@sim_only
def test_a_backend_that_fails_its_self_test_is_not_used(run: Runner) -> None:
    broken = {"SIM_FAIL_CALL": "cuMemcpyDtoHAsync_v2", "SIM_FAIL_AT": 1}
    error, result = try_alloc(run, 96, **SMALL_CARD, **broken, GREENBOOST_BACKEND=run.backend)
    assert error == OUT_OF_MEMORY
    assert f"the {run.backend} backend failed its self-test" in result.messages[0]
    assert result.stderr.count("so nothing can spill") == 1
    assert result.stats["peak_bytes"]["ram"] == 0


@sim_only
@pytest.mark.parametrize("version", [12000, 12020, 12040])
def test_the_oldest_drivers_spill(run: Runner, version: int) -> None:
    error, result = try_alloc(run, 96, **SMALL_CARD, SIM_DRIVER_VERSION=version)
    assert error == 0
    assert result.stats["peak_bytes"]["ram"] >= 32 * MIB


@sim_only
@pytest.mark.parametrize(
    ("env", "words"),
    [
        ({"SIM_DRIVER_VERSION": 11080}, ["older than 525"]),
        ({"GREENBOOST_RAM": "lots"}, ["GREENBOOST_RAM", '"lots"', "SIZE"]),
        ({"GREENBOOST_ACCEL": "yes"}, ["GREENBOOST_ACCEL", '"yes"', "on|off|verify"]),
    ],
)
def test_the_shim_says_why_it_stands_aside(
    run: Runner, env: dict[str, object], words: list[str]
) -> None:
    error, result = try_alloc(run, 300, **env)
    assert error == OUT_OF_MEMORY
    [line] = result.messages
    assert all(word in line for word in [*words, "standing aside"])
    assert result.stats is None
    assert reported(run(PROGRAM, "report", env=env)) == (256, 256)
