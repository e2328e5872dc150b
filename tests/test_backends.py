"""Where RAM comes from, and copies that must behave alike on every backend."""

import pytest

from tests.harness import POOL_LOADED, SMALL_CARD, USUAL_BUILDS, Result, Runner, in_every_build

without_pool = pytest.mark.skipif(POOL_LOADED, reason="this machine has the module loaded")
once = pytest.mark.builds("release")


def copies(run: Runner, case: str, seed: int = 1) -> Result:
    env = SMALL_CARD | {"SIM_SEED": seed, "SIM_LOADS_WAIT": 1}
    return run("scenarios/copies", case, seed, env=env).ok()


@pytest.mark.builds(*USUAL_BUILDS, "asan-memfd")
@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize("case", ["live", "replayed", "replayed_with_pageable"])
def test_copies_of_every_form_cross_seams(run: Runner, case: str, seed: int) -> None:
    assert copies(run, case, seed).stats["backend"].startswith(run.backend)


# Whether the driver's own copies wait, for kernels that it loads, is its affair.
@pytest.mark.sim_only
@pytest.mark.builds(*USUAL_BUILDS, "asan-memfd")
def test_so_do_copies_behind_a_stream_that_waits_for_the_host(run: Runner) -> None:
    assert copies(run, "stalled").stats["backend"].startswith(run.backend)


@pytest.mark.sim_only
def test_so_do_copies_with_attributes(run: Runner) -> None:
    env = SMALL_CARD | {"SIM_DRIVER_VERSION": 13020}
    result = run("scenarios/copies", "live_with_attributes", 1, env=env).ok()
    assert result.stats["backend"].startswith(run.backend)


@in_every_build
@pytest.mark.parametrize("case", ["refused", "arrays"])
def test_unusual_copies(run: Runner, case: str) -> None:
    assert copies(run, case).stats["peak_bytes"]["ram"] > 0


@pytest.mark.sim_only
def test_asynchronous_copies_do_not_block(run: Runner) -> None:
    assert copies(run, "asynchronous").stats["peak_bytes"]["ram"] > 0


@once
@without_pool
def test_auto_says_once_why_it_passed_over_the_pool(run: Runner) -> None:
    [line] = run("scenarios/spill", "spills", env=SMALL_CARD).ok().messages
    assert line.endswith("(driver backend; greenboost.ko is not loaded)")


@once
@without_pool
def test_the_pool_alone_cannot_spill_without_the_module(run: Runner) -> None:
    result = run("scenarios/spill", "spills", env=SMALL_CARD | {"GREENBOOST_BACKEND": "pool"})
    assert result.status == 1
    assert "pool backend cannot be used" in result.messages[0]
    assert "not loaded" in result.messages[0]
    assert "out of memory" in result.messages[1]


@once
@without_pool
@pytest.mark.sim_only
def test_auto_falls_back_to_memfd_on_a_driver_without_host_memory(run: Runner) -> None:
    result = run("scenarios/spill", "seams", env=SMALL_CARD | {"SIM_DRIVER_VERSION": 12000}).ok()
    assert result.stats["backend"] == "memfd"
    assert result.stderr.count("driver backend failed its self-test") == 1


@once
@without_pool
@pytest.mark.sim_only
def test_an_integrated_gpu_without_a_pool_is_left_alone(run: Runner) -> None:
    result = run("scenarios/spill", "fits", env=SMALL_CARD | {"SIM_DMABUF_IMPORT": 1}).ok()
    assert (result.stats, result.stderr) == (None, "")


@once
@without_pool
@pytest.mark.sim_only
@pytest.mark.parametrize(("given", "backend"), [("0", "memfd"), ("8M", "driver+memfd")])
@pytest.mark.parametrize("case", ["spill seams", "moves out_and_back", "copies replayed 1"])
def test_memfd_takes_what_the_driver_refuses(
    run: Runner, case: str, given: str, backend: str
) -> None:
    result = run(*f"scenarios/{case}".split(), env=SMALL_CARD | {"SIM_DRIVER_RAM": given}).ok()
    assert (result.stats["backend"], result.stats["refused_allocations"]) == (backend, 0)
    assert result.stderr.count("going on with the memfd backend") == 1
