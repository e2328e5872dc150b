"""greenboost status and release, and the records that they read."""

import fcntl
import json
import os
import pty
import random
import re
import signal
import struct
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.harness import MIB
from tests.holding import BIG, entry_of, eventually, greenboost, holding, shown, started
from tests.test_disk import variables

pytestmark = pytest.mark.sim_only
once = pytest.mark.builds("release")
under_asan = pytest.mark.builds("asan")

# struct gb_record.
RECORD = struct.Struct("8sQQQ32s12Q32s256s7Q")


def records(run):
    return sorted(run.home.glob("ledger." + "?" * 16))


def paragraph(run, pid):
    text = greenboost(run).ok().stdout
    return next(part for part in text.split("\n\n") if f", pid {pid}:" in part)


@once
def test_a_process_is_shown_by_tier_beside_what_it_was_told(run):
    card = {"SIM_SHARED": run.home / "card"}
    with holding(run, **card) as holder:
        in_ram = holder.work()
        status = greenboost(run, "--json", **card).ok().stdout
        text = paragraph(run, holder.pid)
        assert holder.finish().count("\n") == 1

    entry, [gpu] = entry_of(status, holder.pid), json.loads(status)["gpus"]
    vram = entry["bytes"].pop("vram")
    assert entry["bytes"] == {"peer": 0, "ram": in_ram, "disk": 0}
    assert vram == gpu["used_bytes"] == pytest.approx(BIG - in_ram, abs=1024)
    assert (gpu["total_bytes"], gpu["link_bytes_per_second"]) == (256 * MIB, 3 * 1024)
    assert (entry["program"], entry["backend"]) == ("processes", run.backend)
    assert (entry["told_bytes"], entry["why_nothing_spills"]) == (192 * MIB, None)
    assert text.splitlines()[1:] == [
        "  VRAM  [#################             ]   54.0 MiB, and was told of 192.0 MiB",
        f"  RAM   [##############                ]   42.0 MiB, {run.backend} backend",
    ]
    assert not records(run)


@once
def test_the_hit_rate_follows_a_graphs_replays(run):
    env = {"GREENBOOST_VRAM": "96M", "GREENBOOST_RAM": "1G"}
    with holding(run, "moe", "accel/giving", **env) as holder:
        holder.work()
        # Four steps of six layers, each asking four times for one of two experts.
        eventually(lambda: shown(run, holder.pid)["hit_rate"] == 1 - 12 / 96)
        entry = shown(run, holder.pid)
        assert 0 < entry["cache_bytes"] < entry["bytes"]["vram"]
        assert entry["link_bytes"] > 0
        assert "87.5% hits in 96 lookups" in paragraph(run, holder.pid)

        # Graphs keep the smallest cache and the staging buffers.
        greenboost(run, "release").ok()
        assert shown(run, holder.pid)["cache_bytes"] < entry["cache_bytes"]
        holder.work()


@once
@pytest.mark.parametrize(
    ("env", "why"),
    [
        ({}, "it fits in VRAM"),
        ({"GREENBOOST_REPORT": "real"}, "its own to offload"),
        ({"GREENBOOST_ENABLE": "off"}, "allocated nothing through GreenBoost"),
    ],
)
def test_it_says_why_nothing_spills(run, env, why):
    with holding(run, 8 * MIB, **env) as holder:
        assert why in shown(run, holder.pid)["why_nothing_spills"]
        assert why in paragraph(run, holder.pid)
        nothing = greenboost(run, "release").ok().stdout
        assert nothing == "No program under GreenBoost holds VRAM that can move.\n"


@once
def test_it_gives_the_reason_of_report_auto(run):
    (run.home / "vllm").symlink_to(run.path("scenarios/processes"))
    with holding(run, 8 * MIB, run.home / "vllm") as holder:
        entry = shown(run, holder.pid)
    assert entry["why_nothing_spills"] == "vLLM takes all the memory that it sees"
    assert entry["told_bytes"] == 64 * MIB


@once
def test_a_program_without_cuda_is_found_too(run):
    with started(["/bin/sh", "-c", "read a; echo 0; read a"], {"LD_PRELOAD": run.shim}) as shell:
        shell.work()
        assert shown(run, shell.pid)["why_nothing_spills"] == "it is not using CUDA"
    assert not records(run)


TRAINING = """
import ctypes, os, sys
cuda, context, address = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
assert not cuda.cuInit(0) and not cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
assert not cuda.cuCtxSetCurrent(context)
assert not cuda.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(1 << 20))
input()
child = os.fork()
if not child and (grandchild := os.fork()):
    print(grandchild, flush=True)
sys.stdin.read()
"""


@once
@pytest.mark.parametrize(
    ("how", "name"), [(["-u", './tr"ain.py'], 'tr"ain.py'), (["-m", "train"], "train")]
)
def test_python_is_named_by_its_script_and_its_workers_are_counted(run, how, name):
    for file in ('tr"ain.py', "train.py"):
        (run.home / file).write_text(TRAINING)
    env = run.environment() | {"LD_PRELOAD": run.shim}
    with started([sys.executable, *how], env, cwd=run.home) as python:
        worker = python.work()
        assert paragraph(run, python.pid).splitlines()[0].endswith(f": {name}, with 2 workers")
        assert f"pid {worker}:" not in greenboost(run).ok().stdout
        entry = shown(run, python.pid)
        assert (entry["script"], entry["worker_of"]) == (name, None)
        assert entry["program"].startswith("python")
        assert shown(run, worker)["worker_of"] == python.pid
        python.finish()


@once
def test_a_killed_process_is_not_shown_and_the_next_clears_its_record(run):
    with holding(run) as first:
        [left] = records(run)
    with left.open() as file:
        # Which any user can do.
        fcntl.lockf(file, fcntl.LOCK_SH)
        assert shown(run, first.pid) is None
    with holding(run) as second:
        [record] = records(run)
        assert record != left
        record.unlink()
        eventually(lambda: records(run) and shown(run, second.pid)["bytes"]["ram"])


def on_a_terminal(run, *args, **env):
    ours, theirs = pty.openpty()
    env = run.environment() | {"TERM": "xterm", "NO_COLOR": ""} | env
    with subprocess.Popen([run.tool, *args], env=env, stdout=theirs), open(ours, "rb") as screen:
        os.close(theirs)
        first = screen.readline()
        with pytest.raises(OSError, match="Input/output"):
            screen.read()
    return first


@once
def test_colour_only_on_a_terminal(run):
    assert "\033" not in greenboost(run).ok().stdout
    assert b"\033[32m" in on_a_terminal(run)
    assert b"\033" not in on_a_terminal(run, NO_COLOR="1")
    assert b"\033" not in on_a_terminal(run, TERM="dumb")
    assert b"\033" not in on_a_terminal(run, "--json")


@once
def test_watch_shows_changes(run):
    with started([run.tool, "status", "--watch", "--json"], run.environment()) as watcher:
        lines = iter(watcher.process.stdout)
        assert json.loads(next(lines))["ram"]["used_bytes"] > 0
        with holding(run) as holder:
            eventually(lambda: entry_of(next(lines), holder.pid))
        watcher.process.send_signal(signal.SIGINT)


@under_asan
def test_a_machine_without_a_gpu(run):
    assert "none found" in greenboost(run, SIM_GPUS=0).ok().stdout
    assert json.loads(greenboost(run, "--json", SIM_GPUS=0).ok().stdout)["gpus"] == []


def forge(stack, run, number, contents):
    file = stack.enter_context((run.home / f"ledger.{number:016x}").open("wb", buffering=0))
    os.fchmod(file.fileno(), 0o644)
    file.write(contents)
    fcntl.lockf(file, fcntl.LOCK_EX)


@under_asan
def test_a_process_that_the_link_limits_is_told_what_to_change(run):
    with ExitStack() as stack:
        # The flag is in the upper half of the last figure.
        figures = [0] * 11 + [1 << 32]
        forge(stack, run, 1, RECORD.pack(b"gbrecrd2", 1, 1, 1, b"x", *figures, b"", b"", *[0] * 7))
        assert "Most of its time goes to the link; a smaller batch" in greenboost(run).ok().stdout
        entry = json.loads(greenboost(run, "--json").ok().stdout)["processes"][0]
    assert (entry["link_bound"], entry["short_of_ram"]) == (True, False)


@under_asan
def test_nothing_in_a_record_reaches_the_terminal_or_breaks_the_json(run):
    rng = random.Random(1)
    texts = [b"\033]0;title\a\n\nroot, pid 1: init", b'"}, {"pid": 1, \\', b"%n%s", b"\xff" * 999]
    with ExitStack() as stack:
        for number in range(1, 61):
            figures = [rng.choice([0, 1, 2**63, 2**64 - 1, rng.getrandbits(64)]) for _ in range(21)]
            name, backend, why = (rng.choice([*texts, rng.randbytes(256)]) for _ in range(3))
            fields = *figures[:2], name, *figures[2:14], backend, why, *figures[14:]
            forge(stack, run, number, RECORD.pack(b"gbrecrd2", number, *fields))
        text = greenboost(run).ok().stdout
        entries = json.loads(greenboost(run, "--json").ok().stdout)["processes"]

    assert re.fullmatch(r"[ -~\n]*", text)
    assert len(re.findall(r"^\S+, pid \d+ in another pid namespace: ", text, re.MULTILINE)) == 60
    assert "\nroot, pid 1: init" not in text
    assert sum(entry["other_pid_namespace"] for entry in entries) == 60
    assert all(0 <= (entry["hit_rate"] or 0) <= 1 for entry in entries)
    loads = [entry["loading"] for entry in entries if entry["loading"]]
    assert loads
    assert all(load["done_bytes"] <= load["total_bytes"] < 2**63 for load in loads)


@under_asan
def test_what_only_looks_like_a_record_is_passed_over(run):
    def record(number, magic=b"gbrecrd2"):
        return RECORD.pack(magic, number, 1, 0, b"forged", *[1] * 12, b"", b"", *[0] * 7)

    with ExitStack() as stack:
        contents = [
            record(0),
            b"",
            record(2)[:-1],
            record(3) + b"x",
            record(4, b"other"),
            record(0),
        ]
        for number, content in enumerate([*contents, record(6)]):
            forge(stack, run, number, content)
        (run.home / f"ledger.{6:016x}").chmod(0o666)
        os.mkfifo(run.home / f"ledger.{7:016x}")
        (run.home / f"ledger.{8:016x}").symlink_to("/dev/zero")
        (run.home / f"ledger.{9:016x}").mkdir()
        assert greenboost(run).ok().stdout.count("forged") == 1


@once
def test_release_gives_what_is_asked_and_holds_it_back_for_a_time(run):
    with holding(run) as holder:
        before = holder.work()
        said = greenboost(run, "release", "16M").ok().stdout
        assert (
            said == f"processes (pid {holder.pid}) gave back 16.0 MiB, and holds 38.0 MiB of VRAM\n"
        )
        assert holder.work() == before + 16 * MIB

        greenboost(run, "release", "--for", "0").ok()
        assert shown(run, holder.pid)["bytes"]["ram"] == BIG
        eventually(lambda: holder.work() == before)
        assert "short of free VRAM" not in holder.finish()


@once
def test_release_gives_what_is_asked_of_a_model_that_has_filled_its_slack(run):
    with holding(
        run, "dense", "accel/giving", GREENBOOST_VRAM="48M", GREENBOOST_RAM="1G"
    ) as holder:
        holder.work()
        assert "gave back 8.0 MiB" in greenboost(run, "release", "8M").ok().stdout
        holder.finish()


@once
def test_release_goes_on_to_the_next_process_and_owns_up_to_a_shortfall(run):
    with holding(run) as first, holding(run, 80 * MIB) as second:
        result = greenboost(run, "release", "1G")
        assert result.status == 1
        assert result.stdout.count("gave back") == 2
        assert "only 60.0 MiB of 1.0 GiB was given back" in result.stderr
        assert first.work() + second.work() == 128 * MIB


@once
@pytest.mark.parametrize("fresh", [False, True])
def test_release_leaves_weights_on_disk_the_buffers_that_they_need(run, disk, fresh):
    env = variables(disk, "moe")
    with holding(run, "moe", "accel/giving", fresh=fresh, **env) as holder:
        eventually(lambda: (entry := shown(run, holder.pid)) and entry["bytes"]["disk"])
        assert "\n  Disk  [#" in paragraph(run, holder.pid)
        said = greenboost(run, "release").ok().stdout
        assert ("gave back 0 " in said) == fresh
        holder.work()
        holder.finish()


@under_asan
@pytest.mark.parametrize(
    ("args", "words"),
    [
        ("status --wach", '"--wach"'),
        ("release 2", '"2"'),
        ("release 0", '"0"'),
        ("release 1G 2G", '"2G"'),
        ("release --for", "--for"),
        ("release --for=-1", '"-1"'),
        ("release --for 86401", "0 to 86400"),
    ],
)
def test_a_mistake_exits_2_and_is_named(run, args, words):
    result = greenboost(run, *args.split())
    assert (result.status, result.stdout) == (2, "")
    assert words in result.stderr


@under_asan
def test_a_missing_directory_is_named(run):
    result = greenboost(run, GREENBOOST_LEDGER="missing/ledger")
    assert result.status == 1
    assert "missing/ledger: No such file" in result.stderr
