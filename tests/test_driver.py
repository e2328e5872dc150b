"""The driver with no shim: the simulator must behave as a GPU does, and be no more forgiving."""

import pytest

from tests.harness import Runner

PROGRAM = "scenarios/driver"


@pytest.mark.parametrize("case", ["memory_and_kernels", "captures"])
def test_contract(run: Runner, case: str) -> None:
    run(PROGRAM, case, shim=False).ok()


def reads_that_saw_the_write(run: Runner, how: str, seed: int) -> int:
    return int(run(PROGRAM, "ordering", how, env={"SIM_SEED": seed}, shim=False).ok().stdout)


@pytest.mark.sim_only
@pytest.mark.parametrize("how", ["event", "legacy"])
def test_ordered_work_stays_in_order(run: Runner, how: str) -> None:
    assert reads_that_saw_the_write(run, how, 1) == 100


@pytest.mark.sim_only
@pytest.mark.parametrize("how", ["streams", "graph"])
def test_a_missing_wait_shows_and_repeats_with_the_seed(run: Runner, how: str) -> None:
    counts = [reads_that_saw_the_write(run, how, seed) for seed in (1, 1, 2, 3, 4)]
    assert all(10 < count < 90 for count in counts)
    assert counts[0] == counts[1]
    assert len(set(counts)) > 1


@pytest.mark.sim_only
@pytest.mark.parametrize("work", ["kernel", "copy"])
def test_unmapping_under_work_is_a_sticky_fault(run: Runner, work: str) -> None:
    run(PROGRAM, "unmapping_under_work_faults", work, shim=False).ok()


@pytest.mark.sim_only
@pytest.mark.parametrize(
    ("env", "results"),
    [
        ({"SIM_FAIL_AT": "3"}, "0 999 0 0"),
        ({"SIM_FAIL_AT": "3+"}, "0 999 999 999"),
        ({"SIM_FAIL_AT": "3", "SIM_FAIL_CALL": "cuDeviceGet"}, "0 0 999 0"),
    ],
)
def test_injected_failures(run: Runner, env: dict[str, str], results: str) -> None:
    assert run(PROGRAM, "four_calls", env=env, shim=False).ok().stdout.strip() == results
