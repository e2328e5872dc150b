"""Child processes, each with a time limit and none left behind."""

import os
import re
import shlex
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import TracebackType
from typing import IO

from bench import BenchError, NoAnswer
from bench.report import progress

# Short against the life of a timed run, whose VRAM is sampled at this pace.
POLL_SECONDS = 0.02
GRACE_SECONDS = 5
ERROR_LINES = 8
ERROR_COLUMNS = 200
# ggml follows its reason for aborting with a backtrace, which would fill those lines.
_FRAME = re.compile(r"\[0x[0-9a-f]+\]$|^#\d+ ")


@dataclass(frozen=True)
class Command:
    label: str
    argv: Sequence[str | Path]
    # Changes to the inherited environment. None removes a variable.
    env: Mapping[str, str | None] = field(default_factory=dict)


def _environment(changes: Mapping[str, str | None]) -> dict[str, str]:
    merged = {**os.environ, **changes}
    # Otherwise llama.cpp would spread the model over every GPU in the machine.
    merged["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    return {name: value for name, value in merged.items() if value is not None}


def _contents(file: IO[bytes]) -> str:
    # The child shares the file's position, so a plain read would disturb its writes.
    size = os.fstat(file.fileno()).st_size
    return os.pread(file.fileno(), size, 0).decode(errors="replace")


class Child:
    """A context manager. Output goes to files, which unlike pipes never fill."""

    def __init__(self, command: Command, timeout: float, spawner: "Spawner") -> None:
        self._command = command
        self._timeout = timeout
        self._spawner = spawner

    def __enter__(self) -> "Child":
        self._heed_stop()
        self._stdout = tempfile.TemporaryFile()
        self._stderr = tempfile.TemporaryFile()
        self._start = self._asked = time.monotonic()
        try:
            self._process = subprocess.Popen(
                self._command.argv,
                env=_environment(self._command.env),
                stdin=subprocess.PIPE,
                stdout=self._stdout,
                stderr=self._stderr,
            )
        except OSError as error:
            self._stdout.close()
            self._stderr.close()
            raise BenchError(f"cannot run {self._command.argv[0]}: {error.strerror}") from error
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        self._close_stdin()
        self._process.terminate()
        try:
            self._process.wait(GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait(self._timeout)
        with self._stdout, self._stderr:
            if self._spawner.log:
                with self._spawner.log.open("a") as log:
                    log.write(self._record())
            # A server that has crashed shows as a request that failed, which says nothing of why.
            if isinstance(error, NoAnswer):
                what = f"failed a request, and ended with status {self._process.returncode}"
                raise self._failure(f"{what}: {error}") from error

    def _record(self) -> str:
        """With the output, which says how far a child came that was stopped; not the digests."""
        seconds, line = time.monotonic() - self._start, shlex.join(map(str, self._command.argv))
        output = _contents(self._stdout).splitlines(keepends=True)
        said = "".join(text for text in output if not text.startswith("row "))
        return f"== {self._command.label}, {seconds:.1f} s: {line}\n{said}{_contents(self._stderr)}"

    def wait_for(self, text: str) -> str:
        """Returns the output so far, once it has a whole line with `text`. The child runs on."""
        self.wait_until(lambda: "\n" in _contents(self._stdout).partition(text)[2])
        return _contents(self._stdout)

    def ask(self, line: str, end: str, sample: Callable[[], None]) -> str:
        """Writes a line to it, and calls `sample` until its answer ends with `end`.

        Each answer has the whole time limit.
        """
        assert self._process.stdin
        self._asked = time.monotonic()
        known = len(_contents(self._stdout))
        # If it has ended, the wait says why.
        with suppress(BrokenPipeError):
            os.write(self._process.stdin.fileno(), f"{line}\n".encode())

        def answered() -> bool:
            sample()
            return _contents(self._stdout)[known:].endswith(end)

        self.wait_until(answered)
        return _contents(self._stdout)[known:]

    def wait_until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            if not self._running():
                raise self._failure(f"ended early with status {self._process.returncode}")

    def said(self) -> str:
        return _contents(self._stderr)

    def printed(self) -> str:
        return _contents(self._stdout)

    def has_said(self, text: str) -> bool:
        return text in self.said()

    def bytes_read(self) -> int:
        """From a disk, and not from the page cache."""
        counts = fields(Path(f"/proc/{self._process.pid}/io").read_text())
        return int(counts["read_bytes:"])

    def children(self) -> list[int]:
        found = []
        for path in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                if int(path.read_text().rpartition(")")[2].split()[1]) == self._process.pid:
                    found.append(int(path.parent.name))
        return found

    def finish(self, sample: Callable[[], None] | None = None) -> str:
        """Closes stdin, calls `sample` until the child has ended, and returns its output."""
        self._close_stdin()
        while self._running():
            if sample:
                sample()
        status = self._process.returncode
        if status < 0:
            raise self._failure(f"was killed by a signal: {signal.strsignal(-status)}")
        if status:
            raise self._failure(f"exited with status {status}")
        if not self._spawner.quiet:
            self._show_end()
        return _contents(self._stdout)

    def _show_end(self) -> None:
        progress(f"  ran {self._command.label} in {time.monotonic() - self._start:.1f} s")
        for line in _contents(self._stderr).splitlines():
            if line.lower().startswith("greenboost"):
                progress(f"    {line}")

    def stop(self) -> None:
        """Asks it to end, and gives it time: freeing a large model comes before writing stats."""
        self._asked = time.monotonic()
        self._process.terminate()
        while self._running():
            pass

    def kill(self) -> None:
        self._process.kill()
        self._process.wait(self._timeout)

    def _close_stdin(self) -> None:
        if self._process.stdin:
            self._process.stdin.close()

    def _heed_stop(self) -> None:
        if self._spawner.stopped.is_set():
            raise BenchError(f"{self._command.label} was interrupted")

    def _running(self) -> bool:
        self._heed_stop()
        if self._process.poll() is not None:
            return False
        if time.monotonic() - self._asked > self._timeout:
            raise self._failure(f"took more than {self._timeout:g} s; see --timeout")
        time.sleep(POLL_SECONDS)
        return True

    def _failure(self, what: str) -> BenchError:
        lines = _contents(self._stderr).splitlines()
        tail = [line[:ERROR_COLUMNS] for line in lines if not _FRAME.search(line)][-ERROR_LINES:]
        rows = [line for line in _contents(self._stdout).splitlines() if line.startswith("row ")]
        reached = f", after {rows[-1].rpartition(' ')[0]}" if rows else ""
        return BenchError("\n".join([f"{self._command.label} {what}{reached}", *tail]))


@dataclass(frozen=True)
class Spawner:
    timeout: float
    log: Path | None = None
    quiet: bool = False
    # Ends the children of other threads, which no KeyboardInterrupt reaches.
    stopped: threading.Event = field(default_factory=threading.Event)

    def start(self, command: Command, timeouts: int = 1) -> Child:
        return Child(command, self.timeout * timeouts, self)

    def run(self, command: Command, sample: Callable[[], None] | None = None) -> str:
        with self.start(command) as child:
            return child.finish(sample)


def fields(output: str) -> dict[str, str]:
    """Parses the "name value" lines that the benchmark's C programs print."""
    return {name: value for name, _, value in (line.partition(" ") for line in output.splitlines())}
