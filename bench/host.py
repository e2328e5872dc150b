"""The RAM and processors that this process may use, in a container or out of one."""

import math
import os
from pathlib import Path

CGROUP = Path("/sys/fs/cgroup")


def _cgroup_words(name: str) -> list[str]:
    try:
        return (CGROUP / name).read_text().split()
    except OSError:
        return ["max"]


def available_ram() -> int:
    words = Path("/proc/meminfo").read_text().split()
    available = int(words[words.index("MemAvailable:") + 1]) * 1024
    limit, used = _cgroup_words("memory.max")[0], _cgroup_words("memory.current")[0]
    return available if "max" in (limit, used) else min(available, int(limit) - int(used))


def processors() -> int:
    count = len(os.sched_getaffinity(0))
    quota = _cgroup_words("cpu.max")
    return count if quota[0] == "max" else min(count, math.ceil(int(quota[0]) / int(quota[1])))
