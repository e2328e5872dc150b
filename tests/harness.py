"""Runs the C programs of the tests, each in a process and a home directory of its own.

The Makefile sets the variables:

    BUILD        the build directory; the sanitizers' builds are asan/ and tsan/ inside it
    TEST_BUILDS  which of release, asan and tsan to run (default: release); memfd and asan-memfd
                 are the first two with --backend memfd
    TEST_KERNELS which of the kernels in vm/kernels.py the module is tested on, oldest first
    TEST_GPU     1 to use the machine's own driver instead of the simulator
"""

import functools
import json
import os
import shutil
import subprocess
import sysconfig
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

TOP = Path(__file__).resolve().parent.parent
BUILD = TOP / os.environ.get("BUILD", "build")
BUILDS = os.environ.get("TEST_BUILDS", "release").split()
# For a test with no `builds` mark. The other two are for tests of threads, locks, copies and moves.
USUAL_BUILDS = ("release", "asan", "memfd")
in_every_build = pytest.mark.builds(*USUAL_BUILDS, "tsan", "asan-memfd")
KERNELS = os.environ.get("TEST_KERNELS", "6.1 6.12").split()
ON_GPU = os.environ.get("TEST_GPU") == "1"
POOL_LOADED = os.access("/dev/greenboost", os.R_OK | os.W_OK)

MIB = 1 << 20
EXIT_SKIP = 77
TIME_LIMIT = 120
OUTPUT_SHOWN = 8000

# What scenarios/card.h describes.
SMALL_CARD = {"GREENBOOST_VRAM": "64M", "GREENBOOST_RAM": "128M"}
NOTHING = {"vram": 0, "ram": 0, "disk": 0, "peer": 0}

# Variables that would make a test depend on whoever runs it.
FOREIGN = ("GREENBOOST_", "SIM_", "LD_PRELOAD", "XDG_C", "LLAMA_", "OLLAMA_", "CMOCKA_")

SANITIZER_OPTIONS = {
    # The shim is preloaded ahead of the sanitizer's runtime, and replaces nothing that it needs.
    "ASAN_OPTIONS": "verify_asan_link_order=0",
    "UBSAN_OPTIONS": "print_stacktrace=1",
    "TSAN_OPTIONS": f'halt_on_error=1:atexit_sleep_ms=0:suppressions="{TOP}/tests/tsan.supp"',
}


@dataclass(frozen=True)
class Result:
    command: Sequence[str]
    status: int  # negative for a signal
    stdout: str
    stderr: str
    stats: Any  # the parsed --stats file, or None if none was written

    def ok(self) -> "Result":
        """Fails the test unless the program passed."""
        if self.status:
            command = " ".join(self.command)
            output = (self.stdout + self.stderr)[-OUTPUT_SHOWN:]
            pytest.fail(f"{command}: status {self.status}\n{output}", pytrace=False)
        return self

    @property
    def messages(self) -> list[str]:
        """The lines of stderr."""
        return self.stderr.splitlines()


def cuda_include() -> Path:
    """Where the real cuda.h is: in the package that `make test` installs, or in a toolkit."""
    package = Path(sysconfig.get_path("purelib"), "nvidia/cu13")
    for prefix in (package, Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))):
        if (prefix / "include/cudaTypedefs.h").exists():
            return prefix / "include"
    pytest.skip("needs cuda.h, which `make test` installs")


@functools.cache
def without_aslr() -> list[str]:
    """A prefix for sanitized programs: older runtimes crash on newer kernels' random layouts."""
    setarch = shutil.which("setarch")
    if setarch and subprocess.run([setarch, "-R", "true"], capture_output=True).returncode == 0:
        return [setarch, "-R"]
    return []


@dataclass(frozen=True)
class Runner:
    """The `run` fixture."""

    build: str
    home: Path

    @property
    def directory(self) -> Path:
        return BUILD / self.sanitizer

    @property
    def sanitizer(self) -> str:
        return self.build[:4] if "san" in self.build else ""

    @property
    def backend(self) -> str:
        """The one that a spill should go to."""
        if self.build.endswith("memfd"):
            return "memfd"
        return "pool" if POOL_LOADED else "driver"

    @property
    def shim(self) -> Path:
        return self.directory / "libgreenboost_cuda.so"

    @property
    def tool(self) -> Path:
        return self.directory / "greenboost"

    def path(self, program: str | Path) -> Path:
        """A name such as "scenarios/spill" is under tests/ in the build directory."""
        return self.directory / "tests" / program

    def environment(self) -> dict[str, str]:
        env = {name: value for name, value in os.environ.items() if not name.startswith(FOREIGN)}
        env |= SANITIZER_OPTIONS
        env |= {"HOME": str(self.home), "XDG_CONFIG_HOME": str(self.home / "config")}
        env["GREENBOOST_LEDGER"] = str(self.home / "ledger")
        if self.backend == "memfd":
            env["GREENBOOST_BACKEND"] = "memfd"
        if not ON_GPU:
            env["LD_LIBRARY_PATH"] = str(self.directory / "sim")
        return env

    def __call__(
        self,
        program: str | Path,
        *args: object,
        env: Mapping[str, object] | None = None,
        shim: bool = True,
        timeout: float = TIME_LIMIT,
    ) -> Result:
        """Runs a program, by default under the shim. None as a value in `env` unsets it."""
        stats = self.home / "stats.json"
        stats.unlink(missing_ok=True)
        settings: dict[str, object] = dict(self.environment())
        if shim:
            settings |= {"LD_PRELOAD": self.shim, "GREENBOOST_STATS": stats}
        settings |= env or {}
        variables = {name: str(value) for name, value in settings.items() if value is not None}

        command = [str(self.path(program)), *map(str, args)]
        prefix = without_aslr() if self.sanitizer else []
        if prefix and "LD_PRELOAD" in variables:
            # A sanitized library cannot be loaded into setarch itself.
            prefix = [*prefix, "/usr/bin/env", "LD_PRELOAD=" + variables.pop("LD_PRELOAD")]
        done = subprocess.run(
            prefix + command,
            env=variables,
            cwd=self.home,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
        )
        if done.returncode == EXIT_SKIP:
            pytest.skip(done.stderr.strip())
        summary = json.loads(stats.read_text()) if stats.exists() else None
        return Result(command, done.returncode, done.stdout, done.stderr, summary)


def on_small_card(run: Runner, program: str, *args: object, **env: object) -> Result:
    result = run(f"scenarios/{program}", *args, env=SMALL_CARD | env).ok()
    assert result.stats["peak_bytes"]["vram"] <= 64 * MIB * int(str(env.get("SIM_GPUS", 1)))
    assert result.stats["peak_bytes"]["ram"] <= 128 * MIB
    return result


def sim_seeds(count: int) -> range:
    """Each orders the simulator's work differently. A GPU has no use for more than one."""
    return range(1, 2 if ON_GPU else count + 1)


def is_tmpfs(path: str | Path) -> bool:
    kind = subprocess.check_output(["stat", "-f", "-c", "%T", path], text=True)
    return kind.strip() == "tmpfs"
