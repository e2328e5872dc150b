"""greenboost compare, on speeds that scripted_server.py makes up.

test_dry_run.py runs it with a real llama-server.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest

from bench import shapes
from bench.outline import write_outline
from bench.shapes import Heads, Model
from tests.harness import TOP, Result, Runner
from tests.holding import eventually

pytestmark = [pytest.mark.builds("release"), pytest.mark.sim_only]

# By its estimate, --report auto stands aside here.
MACHINE = {"SIM_VRAM": "2G", "GREENBOOST_RAM": "1.5G"}
MACHINE |= {"GREENBOOST_LINK_SPEED": "12", "GREENBOOST_RAM_SPEED": "45"}
LINE = "-m dense -c 512"
# scenarios/report.c answers for it where only sizes are asked.
SERVER = f"""#!/bin/sh
[ "$GREENBOOST_INQUIRY" ] || [ -z "$SCRIPT" ] && exec sizes/llama-server "$@"
exec {sys.executable} -IS {TOP}/tests/scripted_server.py "$@"
"""


@pytest.fixture(autouse=True)
def installed(run: Runner) -> None:
    model = shapes.qwen3(Model("dense", "qwen3", 2048), 76, Heads(16, 2, 128), 8192, 8192)
    write_outline(model, run.home / "dense")
    (run.home / "sizes").mkdir()
    shutil.copy(run.path("scenarios/report"), run.home / "sizes/llama-server")
    (run.home / "llama-server").write_text(SERVER)
    (run.home / "llama-server").chmod(0o755)


def script(**parts: dict[str, object]) -> dict[str, str]:
    usual = {"fast": 30, "in_place": 5, "alone": 20, "tuned": 21}
    return {
        "SCRIPT": json.dumps({name: {"speed": usual[name]} | parts.get(name, {}) for name in usual})
    }


def greenboost(run: Runner, command: str, line: str = LINE, **env: str) -> Result:
    words = [*command.split(), "--", "./llama-server", *line.split()]
    return run(run.tool, *words, env=MACHINE | {"TMPDIR": run.home} | env, shim=False)


def compared(run: Runner, line: str = LINE, **parts: dict[str, object]) -> Any:
    return json.loads(greenboost(run, "compare --json", line, **script(**parts)).ok().stdout)


def stands_aside(run: Runner, line: str = LINE) -> bool:
    aside = "reporting the real size" in greenboost(run, "run", line).ok().stderr
    assert json.loads(greenboost(run, "plan --json", line).ok().stdout)["stands_aside"] == aside
    return aside


def runs(run: Runner) -> list[str]:
    return (run.home / "runs").read_text().splitlines()


def test_auto_follows_what_was_measured_for_the_same_work(run: Runner) -> None:
    assert stands_aside(run)
    found = compared(run)
    speeds = {name: side["tokens_per_second"] for name, side in found["runs"].items()}
    assert speeds == {"greenboost": 30, "engine": 20, "engine_tight": 21}
    assert (found["output_agrees"], found["stands_aside"], found["engine_flags"]) == (
        True,
        False,
        None,
    )
    assert found["runs"]["greenboost"]["hit_rate"] == 0.8
    assert not stands_aside(run)
    assert stands_aside(run, "-m dense -c 1024")

    assert compared(run, fast={"speed": 15})["stands_aside"]
    assert "by greenboost compare" in greenboost(run, "run").stderr
    assert not list(run.home.glob("greenboost-*"))


def test_a_model_larger_than_memory_is_measured_from_its_file(run: Runner) -> None:
    short = {"GREENBOOST_RAM": "600M", "GREENBOOST_DISK_SPEED": "0.1"}

    def compare(flags: str, speed: int) -> str:
        return (
            greenboost(run, f"compare {flags}", **short, **script(fast={"speed": speed}))
            .ok()
            .stdout
        )

    def verdict(**env: str) -> tuple[bool, bool]:
        """Whether a run stands aside, and whether it goes by what was measured."""
        said = greenboost(run, "run --log info", **short | env).ok().stderr
        return "reporting the real size" in said, "by greenboost compare" in said

    assert verdict() == (True, False)
    found = json.loads(compare("--json", 21))
    assert [line.split()[1] for line in runs(run)] == ["fast", "alone", "tuned"]
    assert "-ngl 999" in runs(run)[0]
    assert (found["output_agrees"], found["stands_aside"]) == (None, False)
    assert 0 < found["planned"]["greenboost"]["tokens_per_second"] < 1
    assert verdict() == (False, True)
    # With more RAM, whether or not the model then fits, those speeds say nothing.
    assert verdict(GREENBOOST_RAM="900M") == verdict(GREENBOOST_RAM="1.5G") == (True, False)

    assert "--accel off cannot read weights on disk" in compare("", 15)
    assert verdict() == (True, True)
    # The next comparison can still have GreenBoost's run.
    assert "real size" not in greenboost(run, "run", f"{LINE} -ngl 999", **short).ok().stderr


def test_the_text_can_go_into_a_report(run: Runner) -> None:
    result = greenboost(
        run, "compare", f"{LINE} --api-key secret", **script(tuned={"speed": 40})
    ).ok()
    for words in (
        "llama.cpp b1-scripted",
        "GPU  ",
        "76 layers",
        "1000.0     30.0  80% hits",
        "agrees",
    ):
        assert words in result.stdout
    assert result.stdout.endswith("For that, give it:\n  --fit-target 384 --no-mmap\n")
    assert "secret" not in result.stdout
    assert "[4/4] llama.cpp, tuned" in result.stderr


def test_output_that_differs_fails_and_is_not_used_again(run: Runner) -> None:
    result = greenboost(run, "compare", **script(fast={"token": 2}))
    assert (result.status, "DIFFERS" in result.stdout) == (1, True)
    assert "changes this model's output" in greenboost(run, "run").stderr
    assert stands_aside(run)


@pytest.mark.parametrize("parts", [{"fast": {"cached": 0}}, {"in_place": {"fails": True}}])
def test_agreement_is_claimed_only_where_it_was_tested(run: Runner, parts: dict) -> None:
    assert compared(run, **parts)["output_agrees"] is None


def test_slots_decode_side_by_side_and_llama_cpp_gets_its_offload_back(run: Runner) -> None:
    found = compared(run, f"{LINE} -np 3 -ngl 99")
    assert found["runs"]["greenboost"]["tokens_per_second"] == 90
    assert ["-ngl -1 --fit on" in line for line in runs(run)] == [False, False, True, True]
    assert (
        compared(run, f"{LINE} -ngl 99", alone={"speed": 50})["engine_flags"] == "-ngl -1 --fit on"
    )


def test_a_run_that_fails_is_shown_with_its_last_words(run: Runner) -> None:
    result = greenboost(run, "compare --json", **script(alone={"fails": True})).ok()
    found = json.loads(result.stdout)
    assert (found["runs"]["engine"]["failure"], found["remembered"]) == ("it did not load", False)
    assert "failed to allocate a buffer" in result.stderr

    result = greenboost(run, "compare", **script(fast={"fails": True}))
    assert (result.status, result.stdout) == (1, "")
    assert result.messages[-1].endswith("failed under GreenBoost: it did not load")


@pytest.mark.parametrize(
    ("command", "line", "status", "words"),
    [
        ("compare", f"{LINE} -ngl 9", 1, "leave those out"),
        ("compare --ram 100M --disk-size 0", LINE, 1, "does not fit"),
        ("compare", "-m dense -c 64", 1, "context of 128"),
        ("compare", "-m absent", 1, "absent: No such file"),
        ("compare --jsn", LINE, 2, "did you mean --json?"),
        ("compare llama-cli", LINE, 2, "is not llama-server"),
        ("plan -c 8k", LINE, 2, "-c cannot go with a program"),
    ],
)
def test_what_cannot_be_compared(
    run: Runner, command: str, line: str, status: int, words: str
) -> None:
    result = greenboost(run, command, line, **script())
    assert (result.status, result.stdout, len(result.messages)) == (status, "", 1)
    assert words in result.stderr
    assert not (run.home / "runs").exists()


def wrap_without_exec(run: Runner) -> None:
    script = SERVER.replace(f"exec {sys.executable}", sys.executable)
    (run.home / "llama-server").write_text(script + "exit $?\n")


def end_survivors(run: Runner) -> list[int]:
    """The servers that this test has had started, and that were still running."""
    pids = [int(line.split()[0]) for line in runs(run)]
    alive = [pid for pid in pids if Path(f"/proc/{pid}/cwd").resolve() == run.home.resolve()]
    for pid in alive:
        os.kill(pid, signal.SIGKILL)
    return alive


def test_a_server_behind_a_script_is_stopped_too(run: Runner) -> None:
    wrap_without_exec(run)
    compared(run)
    assert not end_survivors(run)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGQUIT])
@pytest.mark.parametrize("wrapped", [False, True])
def test_an_interruption_leaves_nothing_behind(run: Runner, number: int, wrapped: bool) -> None:
    if wrapped:
        wrap_without_exec(run)
    env = run.environment() | MACHINE | {"TMPDIR": str(run.home)} | script(fast={"hangs": True})
    command = [str(run.tool), "compare", "./llama-server", *LINE.split()]
    # A shell has its background jobs ignore SIGQUIT.
    command = ["env", "--default-signal=QUIT", *command]
    with subprocess.Popen(command, env=env, cwd=run.home, stderr=subprocess.DEVNULL) as compare:
        try:
            eventually(lambda: (run.home / "runs").exists() and runs(run))
        finally:
            compare.send_signal(number)
    assert not end_survivors(run)
    assert compare.returncode == -number
    assert not list(run.home.glob("greenboost-*"))


def test_the_plan_beside_the_runs_is_for_the_context_that_they_had(run: Runner) -> None:
    def printed(command: str, line: str) -> Any:
        roomy = {"GREENBOOST_RAM": "4G", "GREENBOOST_LINK_SPEED": "100"}
        result = greenboost(run, f"{command} --json", line, **roomy, **script())
        return json.loads(result.ok().stdout)

    chosen = printed("plan", "-m dense")["context"]
    found = printed("compare", "-m dense")
    assert found["context"] < chosen
    assert found["planned"] == printed("compare", f"-m dense -c {found['context']}")["planned"]
