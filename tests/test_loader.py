"""The shim as a shared library: how its hooks are reached, and what it leaves alone."""

import re
import subprocess

import pytest

from tests.harness import MIB, SMALL_CARD, Runner

PROGRAM = "scenarios/lookup"
NEIGHBOUR = "libs/neighbour.so"
sim_only = pytest.mark.sim_only


@pytest.mark.parametrize(
    "route",
    [
        "handle",
        pytest.param("default", marks=sim_only),
        pytest.param("resolver", marks=sim_only),
        pytest.param("old_resolver", marks=sim_only),
        "resolved_resolver",
        "resolved_old_resolver",
    ],
)
def test_each_route_reaches_the_hook(run: Runner, route: str) -> None:
    result = run(PROGRAM, "allocate_by", route, env=SMALL_CARD).ok()
    assert result.stats["peak_bytes"]["ram"] >= 32 * MIB


def test_only_known_variants_are_replaced(run: Runner) -> None:
    assert run(PROGRAM, "variants").ok().stderr == ""


def test_other_names_answer_as_without_the_shim(run: Runner) -> None:
    alone = run(PROGRAM, "other_names", run.path(NEIGHBOUR), shim=False).ok().stdout
    assert "default in neighbour neighbour_lookup: neighbour.so" in alone
    assert "default neighbour_lookup: nothing" in alone
    assert run(PROGRAM, "other_names", run.path(NEIGHBOUR)).ok().stdout == alone


@sim_only
@pytest.mark.parametrize("order", ["{shim}:{other}", "{other}:{shim}"])
def test_beside_another_preloaded_library(run: Runner, order: str) -> None:
    preload = order.format(shim=run.shim, other=run.path(NEIGHBOUR))
    result = run("scenarios/spill", "spills", env=SMALL_CARD | {"LD_PRELOAD": preload}).ok()
    assert result.stdout == "neighbour\n"
    assert result.stats["peak_bytes"]["ram"] >= 32 * MIB


@sim_only
@pytest.mark.builds("release")
@pytest.mark.parametrize("early", [1, None])
@pytest.mark.parametrize("route", ["handle", "resolver"])
def test_a_driver_that_forwards(run: Runner, route: str, early: int | None) -> None:
    (run.home / "libcuda.so.1").symlink_to(run.path("libs/forwarder.so"))
    env = {"LD_LIBRARY_PATH": run.home, "INNER": run.directory / "sim/libcuda.so.1", "EARLY": early}
    result = run(PROGRAM, "allocate_by", route, env=SMALL_CARD | env, timeout=30).ok()
    assert result.stats["peak_bytes"]["ram"] >= 32 * MIB


@pytest.mark.builds("release")
def test_loaded_after_libc(run: Runner) -> None:
    env = SMALL_CARD | {"LD_PRELOAD": f"libc.so.6:{run.shim}"}
    assert run("scenarios/spill", "spills", env=env).ok().stats["peak_bytes"]["ram"] >= 32 * MIB


def test_silent_in_a_program_with_no_cuda(run: Runner) -> None:
    # It would complain of this value if it so much as read its options.
    result = run(PROGRAM, "no_cuda", env={"GREENBOOST_VRAM": "nonsense"}).ok()
    assert (result.stdout, result.stderr, result.stats) == ("", "", None)


@pytest.mark.builds("release")
def test_a_shell_runs_under_it(run: Runner) -> None:
    result = run("/bin/sh", "-c", "echo one | cat; exit 5")
    assert (result.status, result.stdout, result.stderr) == (5, "one\n", "")


def binutil(*command: object) -> str:
    return subprocess.check_output([str(word) for word in command], text=True)


@pytest.mark.builds("release")
def test_it_needs_only_public_libc(run: Runner) -> None:
    needed = re.findall(r"NEEDED\s+(\S+)", binutil("objdump", "-p", run.shim))
    # Before 2.34, glibc came in several files.
    others = {"libdl.so.2", "libpthread.so.0", "ld-linux-x86-64.so.2"}
    assert set(needed) - others == {"libc.so.6"}
    assert "GLIBC_PRIVATE" not in binutil("objdump", "-T", run.shim)


@pytest.mark.builds("release")
def test_it_reads_no_text_by_the_programs_locale(run: Runner) -> None:
    imports = binutil("nm", "-D", "--undefined-only", run.shim)
    assert "strtoull" in imports
    assert re.findall(r"casecmp|strcasestr|ctype|to(?:upper|lower)|strto[df]|scanf", imports) == []


@pytest.mark.builds("release")
def test_it_loads_no_cuda_runtime(run: Runner) -> None:
    result = run(PROGRAM, "allocate_by", "resolver", env=SMALL_CARD | {"LD_DEBUG": "files"}).ok()
    loaded = set(re.findall(r"file=(\S+) .*generating link map", result.stderr))
    assert "libcuda.so.1" in loaded
    assert [name for name in loaded if "cudart" in name] == []


@pytest.mark.builds("release")
def test_it_exports_only_what_it_intercepts(run: Runner) -> None:
    listing = binutil("nm", "-D", "--defined-only", run.shim)
    symbols = [line.split()[-1] for line in listing.splitlines()]
    assert {"dlsym", "cuMemAlloc_v2", "cuLaunchKernel_ptsz"} <= set(symbols)
    hooks = r"(cu|cublas|nvml)[A-Z]|ggml_|dlsym$|dlm?open$|f?exec[lv]|posix_spawn|system$|popen$"
    hooks += r"|_ZN3c1027reportMemoryUsageToProfiler"
    assert [name for name in symbols if not re.match(hooks, name)] == ["greenboost_shim_api"]
