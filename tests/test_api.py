"""greenboost.h and its library."""

import os
import re
import shlex
import shutil
import subprocess

import pytest

from tests.api.examples import build_example
from tests.harness import BUILD, MIB, POOL_LOADED, SMALL_CARD, TOP, Runner, on_small_card

BUFFERS = "scenarios/buffers"
FUNCTIONS = {"alloc", "free", "get_stats", "last_error", "set_role"}
sim_only = pytest.mark.sim_only
either_way = pytest.mark.parametrize("shim", [True, False], ids=["preloaded", "alone"])
release = pytest.mark.builds("release")


@either_way
@pytest.mark.builds("release", "asan")
@pytest.mark.parametrize(
    "case",
    [
        "both_see_the_same_bytes",
        "copies_reach_each_kind",
        "bad_requests",
        "stats_of_other_releases",
        "after_a_reset",
        "in_a_forked_child",
        pytest.param("each_call_failing", marks=sim_only),
        pytest.param("on_a_second_gpu", marks=sim_only),
    ],
)
def test_buffers(run: Runner, case: str, shim: bool) -> None:
    # Not even "GPU 0 is full": RAM that was asked for is no spill.
    assert run(BUFFERS, case, env=SMALL_CARD | {"SIM_GPUS": 2}, shim=shim).ok().stderr == ""


@either_way
@pytest.mark.builds("release", "tsan")
def test_threads(run: Runner, shim: bool) -> None:
    assert run(BUFFERS, "from_many_threads", env=SMALL_CARD, shim=shim).ok().stderr == ""


def test_buffers_and_spills_share_a_budget(run: Runner) -> None:
    assert on_small_card(run, "buffers", "one_budget_and_no_moves").stderr.count("is full") == 1


@release
def test_a_capture_survives(run: Runner) -> None:
    assert on_small_card(run, "buffers", "inside_a_capture").stderr == ""


@release
def test_linking_to_it_hooks_nothing(run: Runner) -> None:
    env = SMALL_CARD | {"GREENBOOST_STATS": "stats.json"}
    stats = run(BUFFERS, "nothing_is_hooked", env=env, shim=False).ok().stats
    assert (stats["peak_bytes"]["ram"], stats["peak_bytes"]["vram"]) == (2 * MIB, 512)


@release
@pytest.mark.parametrize("preload", ["{other}", "{other}:{own}", "{own}:{other}"])
def test_a_preloaded_copy_serves_the_api(run: Runner, preload: str) -> None:
    other = shutil.copy(run.shim, run.home / "renamed.so")
    preload = preload.format(other=other, own=run.shim)
    result = on_small_card(run, "buffers", "one_budget_and_no_moves", LD_PRELOAD=preload)
    assert result.stats["refused_allocations"] == 2


@release
def test_a_shim_without_the_api_is_not_doubled(run: Runner) -> None:
    old = run.home / "old.so"
    compiler = ["cc", "-shared", f"-Wl,-soname,{run.shim.name}", "-x", "c", "/dev/null"]
    subprocess.run([*compiler, "-o", old], check=True)
    result = run(BUFFERS, "bad_requests", env={"LD_PRELOAD": old})
    assert (result.status, "an older release" in result.stderr) == (1, True)


@pytest.mark.parametrize(
    ("case", "lines"),
    [
        ("ram_with_each_allocator", []),
        ("ram_never_falls_back", ["raise --ram", "raise --ram"]),
        ("cold_makes_way_and_returns", ["is full"]),
        ("hot_comes_first", ["is full"]),
        ("a_role_is_one_threads", []),
    ],
)
def test_roles(run: Runner, case: str, lines: list[str]) -> None:
    messages = on_small_card(run, "roles", case).messages
    assert all(words in line for words, line in zip(lines, messages, strict=True))


@release
def test_it_exports_only_versioned_functions(run: Runner) -> None:
    listing = subprocess.check_output(["objdump", "-pT", BUILD / "libgreenboost.so"], text=True)
    exported = re.findall(r" DF \.text\s+\S+\s+(\S+)\s+(\S+)", listing)
    assert set(exported) == {("GREENBOOST_1", f"greenboost_{name}") for name in FUNCTIONS}
    assert not [name for name in re.findall(r"NEEDED\s+(\S+)", listing) if "cuda" in name]


@release
@pytest.mark.skipif(not shutil.which("pkg-config"), reason="needs pkg-config")
def test_the_examples_build_and_run_against_an_installed_copy(run: Runner) -> None:
    prefix = run.home / "my prefix"
    subprocess.run(
        ["make", "-sC", TOP, f"BUILD={BUILD}", f"PREFIX={prefix}", "install"], check=True
    )
    env = os.environ | {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    version = (TOP / "VERSION").read_text().strip()
    query = ["pkg-config", "--cflags", "--libs", f"greenboost = {version}"]
    flags = [*shlex.split(subprocess.check_output(query, env=env, text=True))]
    flags.append(f"-Wl,-rpath,{prefix}/lib")

    buffer = build_example("buffer", run.home / "buffer", *flags)
    expected = "The last word is 524287, and 4 MiB are in RAM.\n"
    assert run(buffer, shim=False).ok().stdout == expected
    assert run(prefix / "bin/greenboost", "run", buffer, shim=False).ok().stdout == expected

    result = run(build_example("import", run.home / "import", *flags), shim=False)
    assert ("is 42." if POOL_LOADED else "needs greenboost.ko") in result.stdout + result.stderr

    (prefix / "lib" / run.shim.name).unlink()
    assert f"cannot use {run.shim.name}: {prefix}" in run(buffer, shim=False).stderr
