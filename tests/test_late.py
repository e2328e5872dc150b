"""Experts that arrive while the engine goes on: nothing overtakes them, and they always do."""

import pytest

from tests.harness import MIB, NOTHING, POOL_LOADED, Result, Runner
from tests.holding import eventually, shown, started
from tests.test_disk import EX_IOERR

pytestmark = pytest.mark.skipif(POOL_LOADED, reason="this machine has the module loaded")
once = pytest.mark.builds("release")
sanitized = pytest.mark.builds("asan")
with_threads = pytest.mark.builds("release", "asan", "tsan")

CARD = {"GREENBOOST_VRAM": "96M", "GREENBOOST_RAM": "512M", "SIM_VRAM": "1G"}


def attempt(run: Runner, *case: str, **env) -> Result:
    try:
        return run("accel/late", *case, env=CARD | env)
    finally:
        (run.home / "model").unlink(missing_ok=True)


def late(run: Runner, *case: str, **env) -> Result:
    result = attempt(run, *case, **env).ok()
    assert result.stats["exit_bytes"] == NOTHING
    return result


@with_threads
def test_the_first_layers_run_before_the_last_have_arrived(run):
    stats = late(run, "first_layers_run_early").stats
    assert stats["backend"] == "anon"
    assert stats["launches"]["cached"] > 0


@with_threads
@pytest.mark.parametrize(
    "case",
    ["a_step_waits token", "a_copy_waits back", "zeros_are_put_off_too", "ends_meanwhile free"],
)
def test_a_wait_for_the_crew(run, case):
    late(run, *case.split())


@once
@pytest.mark.parametrize(
    "case",
    [
        "a_step_waits prompt",
        "a_step_waits packed",
        "a_step_waits unseen",
        "a_step_waits uncertified",
        pytest.param("a_step_waits unreadable", marks=pytest.mark.sim_only),
        "what_follows_a_tensor_is_waited_for",
        "an_earlier_graph_waits",
        "a_copy_waits on_the_gpu",
        "a_later_write_wins file",
        "a_later_write_wins memset",
        "a_later_write_wins upload",
        "all_arrive_by_themselves",
        "beside_a_child",
        "the_file_is replaced",
    ],
)
def test_nothing_overtakes_them(run, case):
    late(run, *case.split())


@once
def test_a_first_step_that_is_captured_gets_the_fast_path(run):
    launches = late(run, "a_step_waits", "graph").stats["launches"]
    assert launches["cached"] > 0


@with_threads
def test_they_move_only_once_they_have_arrived(run):
    assert late(run, "a_move_waits", GREENBOOST_VRAM="400M").stats["moved_bytes"] > 100 * MIB


@with_threads
def test_another_model_is_served_meanwhile(run):
    late(run, "another_model_is_served", GREENBOOST_VRAM="128M")


@sanitized
def test_the_context_may_end_meanwhile(run):
    late(run, "ends_meanwhile", "reset")


@with_threads
def test_the_program_may_exit_meanwhile(run):
    attempt(run, "ends_meanwhile", "exit").ok()


@once
@pytest.mark.parametrize(
    ("fate", "cause"),
    [
        ("written", "it has changed while the model was being loaded"),
        ("truncated", "it has changed while the model was being loaded"),
        ("closed", "the program has closed its descriptor"),
        ("unreadable", "Input/output error"),
    ],
)
def test_a_file_that_fails_stops_the_program(run, fate, cause):
    result = attempt(run, "the_file_is", fate)
    assert result.status == EX_IOERR
    assert result.messages[-1] == (
        f"greenboost: cannot read weights from {run.home}/model: {cause}; stopping the program"
    )


@once
@pytest.mark.parametrize("what", ["fresh", "private", "deleted", "floats", "one_processor"])
def test_what_is_unclear_is_copied_within_the_call(run, what):
    assert late(run, "unclear", what).stats["backend"] == "anon"


@pytest.mark.builds("asan", "tsan")
@pytest.mark.sim_only
def test_the_driver_takes_pages_that_cannot_be_registered(run):
    stats = late(run, "refused_once", SIM_FAIL_CALL="cuMemHostRegister_v2").stats
    assert stats["backend"] == "driver+anon"


@sanitized
@pytest.mark.sim_only
def test_a_call_fails_while_the_gpu_can_be_given_no_ram(run):
    env = {"SIM_FAIL_CALL": "cuMemHostRegister_v2", "GREENBOOST_BACKEND": "anon"}
    result = late(run, "refused_for_a_while", **env)
    assert "has refused the RAM for weights that were being loaded" in result.stderr


@once
@pytest.mark.sim_only
def test_status_counts_what_has_been_read(run):
    env = run.environment() | CARD | {"LD_PRELOAD": run.shim}

    def done():
        return (shown(run, engine.pid)["loading"] or {}).get("done_bytes", 0)

    with started([run.path("accel/late"), "watched"], env, cwd=run.home) as engine:
        size = engine.work()
        assert eventually(lambda: size / 3 < done() < size * 2 / 3)
        engine.process.stdin.write("r")
        engine.work()
        assert eventually(lambda: done() > size - MIB)
        engine.finish()
    (run.home / "model").unlink()
