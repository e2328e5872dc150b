"""Messages and the summary, wherever they go, do the program no harm."""

import json
import os
import signal
import socket
import subprocess

import pytest

from tests.harness import SMALL_CARD, TIME_LIMIT, on_small_card

pytestmark = pytest.mark.builds("release")
BAD_OUTPUTS = ["closed_pipe", "closed_socket", "full_pipe", "full_socket", "large_file"]


@pytest.mark.parametrize("how", BAD_OUTPUTS)
def test_a_message_neither_kills_nor_blocks_the_program(run, how):
    result = on_small_card(run, "guest", "with_bad_stderr", how, GREENBOOST_LOG="debug")
    assert result.stats["peak_bytes"]["ram"] > 0


def test_the_programs_own_sigpipe_is_not_swallowed(run):
    assert run("scenarios/guest", "own_signal_stays_pending", env=SMALL_CARD).status == 0


def summarised(run, destination, case="talks", **streams):
    """Runs a case with --stats, and returns its status."""
    command = [run.tool, "run", "--log", "off", "--stats", destination]
    command += [run.path("scenarios/guest"), case]
    how = {"env": run.environment() | SMALL_CARD, "cwd": run.home, "timeout": TIME_LIMIT}
    return subprocess.run(command, **how, **streams).returncode


def shows_a_spill(text):
    """It fails on more than one summary, too."""
    return json.loads(text)["peak_bytes"]["ram"] > 0


@pytest.mark.parametrize("mode", ["a", "w"])
@pytest.mark.parametrize(
    ("destination", "stream"), [("/dev/stderr", "err"), ("/dev/stdout", "out"), ("log", "err")]
)
def test_a_log_gets_one_summary_at_its_end(run, destination, stream, mode):
    with (run.home / "log").open(mode) as log:
        print("before", file=log, flush=True)
        assert summarised(run, destination, **{f"std{stream}": log}) == 0
    before, during, summary = (run.home / "log").read_text().split("\n", 2)
    assert (before, during) == ("before", stream)
    assert shows_a_spill(summary)


@pytest.mark.parametrize("kind", ["pipe", "socket"])
def test_a_descriptor_gets_one_summary(run, kind):
    ours, theirs = os.pipe() if kind == "pipe" else (end.detach() for end in socket.socketpair())
    assert summarised(run, f"/dev/fd/{theirs}", pass_fds=[theirs]) == 0
    os.close(theirs)
    with os.fdopen(ours) as reader:
        assert shows_a_spill(reader.read())


def test_a_named_pipe_gets_one_summary_and_is_never_waited_for(run):
    fifo = run.home / "fifo"
    os.mkfifo(fifo)
    assert summarised(run, fifo) == 0
    with subprocess.Popen(["cat", fifo], stdout=subprocess.PIPE) as reader:
        try:
            assert summarised(run, fifo) == 0
            assert shows_a_spill(reader.communicate(timeout=TIME_LIMIT)[0])
        finally:
            reader.kill()


@pytest.mark.parametrize("how", BAD_OUTPUTS)
def test_the_summary_neither_kills_nor_blocks_the_program(run, how):
    env = SMALL_CARD | {"GREENBOOST_STATS": "/dev/stderr"}
    assert run("scenarios/guest", "with_bad_stderr", how, env=env).status == 0


def test_the_programs_input_is_not_replaced(run):
    (run.home / "input").write_text("precious")
    with (run.home / "input").open() as file:
        assert summarised(run, "/dev/stdin", stdin=file) == 2
    assert (run.home / "input").read_text() == "precious"


def test_a_file_is_replaced_through_its_link(run):
    (run.home / "file").write_text("x" * 9999)
    (run.home / "link").symlink_to("file")
    assert summarised(run, "link") == 0
    assert shows_a_spill((run.home / "file").read_text())


@pytest.mark.parametrize("case", ["killed", "forked_helper"])
def test_a_killed_run_leaves_no_summary(run, case):
    path = run.home / "summary"
    assert summarised(run, path, case) == -signal.SIGKILL
    assert not path.exists()
    assert summarised(run, path) == 0
    assert summarised(run, path, case) == -signal.SIGKILL
    assert path.read_text() == ""


def test_half_a_summary_is_not_left(run):
    assert summarised(run, "summary", "with_small_files") == 0
    assert (run.home / "summary").read_text() == ""


def test_a_forked_worker_writes_its_own(run):
    assert summarised(run, "summary", "forked_worker") == 0
    assert shows_a_spill((run.home / "summary").read_text())
