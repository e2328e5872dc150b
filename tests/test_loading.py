"""A quick start: experts in the anon backend, uploads by the CPU, and the progress in status."""

import json

import pytest

from tests.harness import NOTHING, POOL_LOADED, SMALL_CARD, Result, Runner, sim_seeds
from tests.holding import eventually, greenboost, shown, started

pytestmark = pytest.mark.skipif(POOL_LOADED, reason="this machine has the module loaded")
once = pytest.mark.builds("release")
sanitized = pytest.mark.builds("release", "asan")
with_threads = pytest.mark.builds("release", "asan", "tsan")

ROOMY = {"GREENBOOST_VRAM": "64M", "GREENBOOST_RAM": "512M"}
ANON = {"GREENBOOST_BACKEND": "anon"}
# Of nearly 12 MiB each. The first is enough for auto to choose anon.
LARGE, SMALL = 24, 8


def loading(run: Runner, case: str, kind: str = "experts", count: int = LARGE, **env) -> Result:
    result = run("scenarios/loading", case, kind, count, env=ROOMY | env).ok()
    assert result.stats["exit_bytes"]["ram"] == 0
    return result


@sanitized
@pytest.mark.parametrize(
    ("kind", "count", "option", "backend"),
    [
        ("experts", LARGE, "auto", "anon"),
        ("experts", SMALL, "auto", "driver"),
        ("dense", LARGE, "auto", "driver"),
        ("experts", LARGE, "driver", "driver"),
        ("experts", LARGE, "memfd", "memfd"),
        ("dense", SMALL, "anon", "anon"),
    ],
)
def test_auto_takes_anon_only_for_many_experts(run, kind, count, option, backend):
    result = loading(run, "loads", kind, count, GREENBOOST_BACKEND=option)
    assert result.stats["backend"] == backend
    [line] = result.messages
    assert f"({backend} backend" in line


@with_threads
@pytest.mark.parametrize("backend", ["anon", "memfd"])
@pytest.mark.parametrize("case", ["on_several_threads", "from_two_threads"])
def test_uploads_are_shared_among_threads(run, case, backend):
    assert loading(run, case, count=SMALL, GREENBOOST_BACKEND=backend).stats["backend"] == backend


@with_threads
@pytest.mark.parametrize("seed", sim_seeds(2))
def test_an_upload_keeps_its_place_in_the_stream(run, seed):
    result = loading(run, "in_stream_order", count=SMALL, SIM_SEED=seed, **ANON)
    assert result.stats["backend"] == "anon"


@once
@pytest.mark.parametrize("case", ["in_huge_pages", "beside_a_child"])
def test_the_pages(run, case):
    assert loading(run, case).stats["backend"] == "anon"


@pytest.mark.sim_only
@once
def test_a_small_stack_will_do(run):
    assert loading(run, "loads", TEST_STACK=24 * 1024).stats["backend"] == "anon"


@once
@pytest.mark.sim_only
def test_the_caller_does_it_all_if_no_thread_starts(run):
    assert loading(run, "without_threads").stats["backend"] == "anon"


@once
@pytest.mark.sim_only
@pytest.mark.parametrize("case", ["on_an_old_kernel", "with_a_limit_on_data"])
def test_it_gets_the_driver_without_a_complaint(run, case):
    result = loading(run, case)
    assert (result.stats["backend"], len(result.messages)) == ("driver", 1)


@sanitized
@pytest.mark.sim_only
@pytest.mark.parametrize("call", ["cuMemHostRegister_v2", "cuMemHostGetDevicePointer_v2"])
@pytest.mark.parametrize(("at", "backend"), [("1+", "driver"), ("4", "driver+anon")])
def test_the_driver_takes_what_cannot_be_registered(run, call, at, backend):
    stats = loading(run, "loads", SIM_FAIL_CALL=call, SIM_FAIL_AT=at).stats
    assert (stats["backend"], stats["refused_allocations"]) == (backend, 0)


@sanitized
@pytest.mark.sim_only
@pytest.mark.parametrize("case", ["each_remap_fails", "each_call_of_an_upload_fails"])
def test_failures_spoil_nothing(run, case):
    result = loading(run, case, "dense", 3, GREENBOOST_VRAM="16M", **ANON)
    assert int(result.stdout) > 10
    assert result.stats["moved_bytes"] or case != "each_remap_fails"


@once
@pytest.mark.sim_only
def test_pages_that_cannot_move_stay_in_reach(run):
    result = loading(run, "pages_cannot_leave", "dense", 3, GREENBOOST_VRAM="16M", **ANON)
    assert result.stats["moved_bytes"] > 0


@once
@pytest.mark.sim_only
@pytest.mark.parametrize("lasting", [0, 1])
def test_nor_does_a_failure_of_any_call_in_an_allocation_or_a_move(run, lasting):
    env = {"GREENBOOST_VRAM": "16M", "GREENBOOST_RAM": "64M"} | ANON
    trials = int(run("scenarios/sweep", "each_call", lasting, env=env).ok().stdout)
    summaries = [json.loads((run.home / f"{n + 1}.json").read_text()) for n in range(trials + 1)]
    assert all(summary["exit_bytes"] == NOTHING for summary in summaries)
    assert summaries[-1]["backend"].endswith("anon")
    assert summaries[-1]["moved_bytes"] > 0


@sanitized
@pytest.mark.parametrize(
    "case",
    [
        "spill seams",
        "moves out_and_back",
        "moves earlier_graph",
        "copies live 1",
        "copies replayed 1",
        "heirs through_resets",
        "heirs and_moves_again",
    ],
)
def test_anon_behaves_as_the_other_backends(run, case):
    stats = run(*f"scenarios/{case}".split(), env=SMALL_CARD | ANON).ok().stats
    assert stats["backend"].endswith("anon")


@sanitized
@pytest.mark.parametrize("way", ["live", "graph"])
@pytest.mark.parametrize("case", ["tokens", "prompts"])
def test_experts_in_anon_take_the_fast_path(run, case, way):
    env = ROOMY | ANON | {"GREENBOOST_VRAM": "96M", "SIM_VRAM": "1G"}
    stats = run("accel/paths", case, "moe", way, env=env).ok().stats
    assert stats["backend"] == "anon"
    assert stats["launches"]["cached" if case == "tokens" else "gathered"] > 0
    assert stats["launches"]["in_place"] == 0


@once
@pytest.mark.sim_only
def test_status_follows_a_load(run):
    env = run.environment() | ROOMY | {"LD_PRELOAD": run.shim}
    command = [run.path("scenarios/loading"), "by_steps", "experts", SMALL]

    def shows(steps, tensors):
        """Whether, after these steps, so many tensors have come. None is for no load at all."""
        for step in steps:
            engine.process.stdin.write(step)
            size = engine.work()
        load = {"total_bytes": SMALL * size, "done_bytes": (tensors or 0) * size}
        expected = None if tensors is None else load
        return eventually(lambda: shown(run, engine.pid)["loading"] == expected)

    with started(command, env, cwd=run.home) as engine:
        assert shows("-", 0)
        assert shows("uu", 2)
        line = "\n  Load  [########                      ]   23.9 MiB of 95.5 MiB\n"
        assert line in greenboost(run).ok().stdout
        assert shows("u" * (SMALL - 2), None)

        # A load that is given up ends too.
        assert shows("fau", 1)
        assert shows("f", None)
        # It goes on beside another model's launches, but may leave tensors out.
        assert shows("au", 1)
        assert shows("lu", 2)
        assert shows("l", None)
        engine.finish()
