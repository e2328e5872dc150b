"""Runs commands in a memory cgroup of their own, which limits their page cache too."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

CGROUPS = Path("/sys/fs/cgroup")


def _through_systemd(size: int) -> list[str]:
    words = ["systemd-run", "--quiet", "--scope", *["--user"] * bool(os.geteuid())]
    words += ["-p", f"MemoryMax={size}", "-p", "MemorySwapMax=0", "--"]
    if not shutil.which(words[0]):
        return []
    # systemd accepts a limit that it cannot apply.
    probe = f"cat {CGROUPS}$(cut -d: -f3 /proc/self/cgroup)/memory.max"
    done = subprocess.run([*words, "sh", "-c", probe], capture_output=True, text=True, timeout=30)
    return words if done.stdout.strip() == str(size) else []


def _may_make_group() -> bool:
    with suppress(OSError):
        controllers = (CGROUPS / "cgroup.subtree_control").read_text().split()
        return "memory" in controllers and os.access(CGROUPS, os.W_OK)
    return False


@contextmanager
def limited_to(size: int) -> Iterator[list[str]]:
    """Yields the words that run a command in so much RAM; none if nothing can."""
    words = _through_systemd(size)
    if words or not _may_make_group():
        yield words
        return
    group = CGROUPS / f"greenboost-bench-{os.getpid()}"
    group.mkdir()
    try:
        (group / "memory.max").write_text(str(size))
        # A kernel without swap lacks this file.
        with suppress(OSError):
            (group / "memory.swap.max").write_text("0")
        yield ["sh", "-c", 'echo $$ >"$0" && exec "$@"', str(group / "cgroup.procs")]
    finally:
        with suppress(OSError):
            group.rmdir()
