"""The disk under a directory: its speed, and files on it that are not in the page cache."""

import mmap
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from bench.units import GIB, MIB

SAMPLE = 4 * GIB
# Threads, and the size of each one's reads.
PATTERNS = ((4, 8 * MIB), (32, MIB), (16, MIB // 2))
HUGE_PAGE = 2 * MIB


def drop_from_cache(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@contextmanager
def cold_copy(path: Path, directory: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="greenboost-bench-", dir=directory) as place:
        copy = Path(place, path.name)
        try:
            copy.hardlink_to(path)
        except OSError:
            shutil.copy(path, copy)
        drop_from_cache(copy)
        yield copy


def _timed_read(fd: int, total: int, threads: int, size: int) -> float:
    def share(first: int) -> int:
        # Direct I/O needs an aligned buffer, and is fastest into a huge page.
        with mmap.mmap(-1, size + 2 * HUGE_PAGE, mmap.MAP_PRIVATE) as memory:
            with suppress(OSError):
                memory.madvise(mmap.MADV_HUGEPAGE)
            with memoryview(memory)[HUGE_PAGE:][:size] as buffer:
                offsets = range(first * size, total, threads * size)
                return sum(os.preadv(fd, [buffer], offset) for offset in offsets)

    start = time.monotonic()
    with ThreadPoolExecutor(threads) as pool:
        read = sum(pool.map(share, range(threads)))
    return read / (time.monotonic() - start)


def read_speed(path: Path) -> float:
    """In bytes a second, by the best pattern."""
    total = min(path.stat().st_size, SAMPLE)
    fd = os.open(path, os.O_RDONLY | os.O_DIRECT)
    try:
        return max(_timed_read(fd, total, threads, size) for threads, size in PATTERNS)
    finally:
        os.close(fd)
