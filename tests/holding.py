"""Programs that hold GPU memory while a test looks at them from outside."""

import json
import subprocess
import time
from contextlib import contextmanager

from tests.harness import MIB, SMALL_CARD, TIME_LIMIT

BIG = 96 * MIB


class Holder:
    def __init__(self, process):
        self.process = process
        self.pid = process.pid

    def work(self):
        """Has it check its memory with a kernel. scenarios/processes says how much is in RAM."""
        print(file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        assert answer, self.process.stderr.read()
        return int(answer)

    def finish(self):
        """Returns what it said on stderr."""
        _, messages = self.process.communicate(timeout=TIME_LIMIT)
        assert self.process.returncode == 0, messages
        return messages


@contextmanager
def started(command, env, **how):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    variables = {name: str(value) for name, value in env.items()}
    with subprocess.Popen(map(str, command), env=variables, text=True, **pipes, **how) as process:
        try:
            yield Holder(process)
        finally:
            process.kill()


@contextmanager
def holding(run, argument=BIG, program="scenarios/processes", prefix=(), fresh=False, **env):
    """For the release build. Unless `fresh`, it has done its first work when this yields."""
    settings = run.environment() | SMALL_CARD | {"LD_PRELOAD": run.shim} | env
    command = [*prefix, run.path(program), "hold", argument]
    with started(command, settings, cwd=run.home) as holder:
        if not fresh:
            holder.work()
        yield holder


def greenboost(run, *args, **env):
    return run(run.tool, *args, env=env, shim=False)


def entry_of(status, pid):
    """Others may be listed too: whatever has the shim loaded on this machine."""
    return next((entry for entry in json.loads(status)["processes"] if entry["pid"] == pid), None)


def shown(run, pid, **env):
    return entry_of(greenboost(run, "status", "--json", **env).ok().stdout, pid)


def eventually(condition):
    deadline = time.monotonic() + TIME_LIMIT / 4
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result
