"""ollama's default context. A shell under its name stands in for it."""

import shutil

import pytest

from tests.harness import Result, Runner

VARIABLE = "OLLAMA_CONTEXT_LENGTH"

pytestmark = [pytest.mark.builds("release"), pytest.mark.sim_only]


def ollama(run: Runner, command: str, *flags: str, preload: bool = False, **env: object) -> Result:
    """With flags, under `greenboost run`. Prints the variable."""
    program = shutil.copy("/bin/sh", run.home / "ollama")
    (run.home / command).write_text(f'printf %s "${VARIABLE}"')
    start = [run.tool, "run", *flags] if flags else []
    env = {VARIABLE: None, "OLLAMA_GPU_OVERHEAD": None, "SIM_VRAM": "12G"} | env
    return run(*start, program, command, env=env, shim=preload).ok()


@pytest.mark.parametrize(
    ("flag", "env", "context"),
    [
        ("--", {}, "4096"),
        ("--", {"SIM_VRAM": "23G"}, "32768"),
        ("--", {"SIM_VRAM": "47G"}, "262144"),
        ("--", {"SIM_GPUS": 2}, "32768"),
        ("--", {"SIM_VRAM": "24G", "OLLAMA_GPU_OVERHEAD": f'"{2 << 30}"'}, "4096"),
        ("--vram=11.5G", {"SIM_VRAM": "80G"}, "4096"),
        ("--", {VARIABLE: "100000"}, "100000"),
        ("--", {VARIABLE: " '8192' "}, " '8192' "),
        # To ollama, these mean that nothing was chosen.
        ("--", {VARIABLE: "0"}, "4096"),
        ("--", {VARIABLE: ""}, "4096"),
        ("--", {VARIABLE: "8k"}, "4096"),
        ("--report=real", {}, ""),
        ("--enable=off", {}, ""),
    ],
)
def test_run_sets_what_the_real_card_would_get(
    run: Runner, flag: str, env: dict[str, object], context: str
) -> None:
    result = ollama(run, "serve", flag, **env)
    assert (result.stdout, result.stderr) == (context, "")


def test_run_sees_the_real_card_under_a_preload(run: Runner) -> None:
    assert ollama(run, "start", "--ram=100G", preload=True).stdout == "4096"


def test_without_a_gpu_nothing_is_set(run: Runner) -> None:
    assert ollama(run, "serve", "--", SIM_GPUS=0).stdout == ""


def test_a_bare_preload_warns(run: Runner) -> None:
    [line] = ollama(run, "serve", preload=True).messages
    assert "262144" in line
    assert VARIABLE in line


@pytest.mark.parametrize(
    ("command", "env"),
    [("serve", {VARIABLE: 8192}), ("serve", {"GREENBOOST_REPORT": "real"}), ("runner", {})],
)
def test_it_warns_only_where_the_default_would_change(
    run: Runner, command: str, env: dict[str, object]
) -> None:
    assert ollama(run, command, preload=True, **env).stderr == ""
