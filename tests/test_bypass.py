"""Whatever stands between a program and the shim, it spills or the user is told why not."""

import os
import shutil
import subprocess

import pytest

from tests.harness import MIB, SMALL_CARD
from tests.holding import greenboost
from tests.test_guest import EXECS, SPAWNS

pytestmark = pytest.mark.builds("release")
LOOKUP = "scenarios/lookup"
DEEP = os.RTLD_NOW | os.RTLD_DEEPBIND


@pytest.mark.parametrize("others", ["{overlay}", "libm.so.6 {overlay}", "libc.so.6"])
def test_run_puts_the_shim_before_another_hook_of_dlsym(run, others):
    env = SMALL_CARD | {"LD_PRELOAD": others.format(overlay=run.path("libs/overlay.so"))}
    command = ["run", "--stats", "stats.json", run.path(LOOKUP), "allocate_by", "handle"]
    result = greenboost(run, *command, **env).ok()
    assert result.stats["peak_bytes"]["ram"] >= 32 * MIB
    assert len(result.messages) == 1


def test_that_hook_still_sees_its_own_names(run):
    command = [run.path(LOOKUP), "other_names", run.path("libs/neighbour.so")]
    env = {"LD_PRELOAD": run.path("libs/overlay.so")}
    alone = run(*command, env=env, shim=False).ok().stdout
    assert "libc no_such_name: overlay.so" in alone
    assert "libc no_such_name: overlay.so" in greenboost(run, "run", *command, **env).ok().stdout


def test_a_hook_that_comes_first_is_named(run):
    env = SMALL_CARD | {"LD_PRELOAD": f"{run.path('libs/overlay.so')}:{run.shim}"}
    [line] = run(LOOKUP, "allocate_by", "handle", env=env).ok().messages
    assert "overlay.so hooks dlsym ahead of GreenBoost" in line
    off = env | {"GREENBOOST_ENABLE": "off"}
    assert run(LOOKUP, "allocate_by", "handle", env=off).ok().stderr == ""


def plugin_for(run, searched):
    """What to load, and the variable with which the loader finds a bare name."""
    plugin = run.path("libs/plugin.so")
    path = f"{run.environment().get('LD_LIBRARY_PATH', '')}:{plugin.parent}"
    return plugin.name if searched else plugin, {"LD_LIBRARY_PATH": path}


@pytest.mark.parametrize("searched", [False, True])
def test_deep_binding_is_named(run, searched):
    plugin, search = plugin_for(run, searched)
    command = [LOOKUP, "through_a_plugin", plugin]
    env = SMALL_CARD | search
    assert "is full" in run(*command, os.RTLD_NOW, env=env).ok().stderr
    [line] = run(*command, DEEP, env=env).ok().messages
    assert "plugin.so is loaded with RTLD_DEEPBIND" in line


def test_deep_binding_without_cuda_is_not(run):
    assert run(LOOKUP, "through_a_plugin", run.path("libs/overlay.so"), DEEP).ok().stderr == ""


@pytest.mark.parametrize("searched", [False, True])
def test_a_namespace_with_cuda_is_named(run, searched):
    plugin, search = plugin_for(run, searched)
    [line] = run(LOOKUP, "through_a_namespace", plugin, env=search).ok().messages
    assert "plugin.so is loaded with dlmopen" in line


def test_one_without_is_not(run):
    assert run(LOOKUP, "through_a_namespace", "libm.so.6").ok().stderr == ""


@pytest.mark.parametrize("way", EXECS + SPAWNS)
def test_a_launcher_that_drops_the_shim_is_named(run, way):
    starter = run.path("scenarios/starter")
    [line] = greenboost(run, "run", starter, "with_a_new_environment", way).ok().messages
    assert "starts without GreenBoost, because LD_PRELOAD was changed" in line
    assert greenboost(run, "run", starter, "with_the_same_environment", way).ok().stderr == ""


GO_NOTE = (
    r'asm(".section .note.go.buildid,\"a\",@note; .long 4, 0, 4; .ascii \"Go\\0\\0\"; .text");'
)


@pytest.mark.sim_only
@pytest.mark.parametrize(
    ("name", "text", "flags", "said"),
    [
        ("launcher", "", ["-static"], "launcher is statically linked"),
        ("launcher", GO_NOTE, [], "launcher is written in Go"),
        ("launcher", "", [], ""),
        ("ollama", GO_NOTE, [], ""),
    ],
)
def test_a_launcher_that_cannot_be_watched_is_named(run, name, text, flags, said):
    source = f"{text} int main(void) {{ return 0; }}".encode()
    subprocess.run(["cc", *flags, "-xc", "-", "-o", run.home / name], input=source, check=True)
    for program in (name, run.home / name):
        stderr = greenboost(run, "run", program, PATH=f"/nowhere:{run.home}").ok().stderr
        assert said in stderr if said else not stderr


def test_only_a_run_that_wants_notices_is_told(run):
    assert len(greenboost(run, "run", "env", "-i", "true").ok().messages) == 1
    for flags in (["--log", "error"], ["--enable", "off"]):
        assert greenboost(run, "run", *flags, "env", "-i", "true").ok().stderr == ""
    assert run("/usr/bin/env", "-i", "true").ok().stderr == ""


def test_a_copy_in_a_directory_with_a_space_needs_its_search_path(run):
    (run.home / "a b").mkdir()
    tool, _ = (shutil.copy(file, run.home / "a b") for file in (run.tool, run.shim))
    assert run(tool, "run", "env", "true", shim=False).ok().stderr == ""
    result = run(tool, "run", "env", "LD_LIBRARY_PATH=/opt", "true", shim=False).ok()
    assert "because LD_LIBRARY_PATH was changed" in result.messages[0]


@pytest.mark.skipif(os.getuid() != 0, reason="needs root, to give a file away")
@pytest.mark.parametrize("launcher", [[], ["env"]])
def test_a_program_that_gains_rights_is_named(run, launcher):
    program = shutil.copy("/bin/true", run.home / "privileged")
    os.chown(program, -1, 61001)
    program.chmod(0o2755)
    path = f"{os.environ['PATH']}:{run.home}"
    [line] = greenboost(run, "run", *launcher, "privileged", PATH=path).ok().messages
    assert "privileged starts without GreenBoost, because it is set-user-ID" in line
