"""What this process holds."""

import ctypes
from dataclasses import dataclass, fields

from greenboost._native import api, check


@dataclass(frozen=True)
class Stats:
    """struct greenboost_stats. Without the shim, only this package's memory is counted."""

    vram_bytes: int
    ram_bytes: int
    peer_bytes: int
    disk_bytes: int
    peak_vram_bytes: int
    peak_ram_bytes: int
    peak_peer_bytes: int
    peak_disk_bytes: int
    ram_left_bytes: int
    moved_bytes: int
    refused_allocations: int
    preloaded: bool


def stats() -> Stats:
    """The figures for all of this process's GPUs. Needs no GPU, and does not start CUDA."""
    raw = (ctypes.c_uint64 * len(fields(Stats)))()
    check(api.greenboost_get_stats(raw, ctypes.sizeof(raw)))
    values = {field.name: value for field, value in zip(fields(Stats), raw, strict=True)}
    return Stats(**values | {"preloaded": bool(values["preloaded"])})
