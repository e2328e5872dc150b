"""A Python program with a cache of freed blocks like PyTorch's. It prints what became of it.

usage: caching_allocator.py LIBRARY garbage|steady|raising|training
"""

import ctypes
import json
import sys
import threading
import types

MIB = 1 << 20
REPORT = "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"

ctypes.CDLL(sys.argv[1])
cuda = ctypes.CDLL("libcuda.so.1")
cached: dict[int, list[int]] = {}
counts = {"emptied": 0, "allocated": 0}


def allocate(size):
    if cached.get(size):
        return cached[size].pop()
    address = ctypes.c_ulonglong()
    assert cuda.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(size)) == 0
    counts["allocated"] += 1
    return address.value


def free(address, size):
    cached.setdefault(size, []).append(address)


def empty_cache():
    counts["emptied"] += 1
    if sys.argv[2] == "raising":
        raise RuntimeError("a private pool is in use")
    for blocks in cached.values():
        while blocks:
            assert cuda.cuMemFree_v2(ctypes.c_ulonglong(blocks.pop())) == 0


sys.modules["torch._C"] = types.SimpleNamespace(_cuda_emptyCache=empty_cache)
context = ctypes.c_void_p()
assert cuda.cuInit(0) == 0
assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
assert cuda.cuCtxSetCurrent(context) == 0

weights = [allocate(8 * MIB) for _ in range(20)]
counts = dict.fromkeys(counts, 0)


def backward():
    """It has a thread of its own, and its tensors are all live at once."""
    assert cuda.cuCtxSetCurrent(context) == 0
    blocks = [allocate(8 * MIB) for _ in range(4)]
    live = ctypes.c_size_t(8 * MIB * (len(weights) + len(blocks)))
    getattr(ctypes.CDLL(None), REPORT)(ctypes.c_void_p(blocks[0]), ctypes.c_int64(0), live, live, 1)
    for block in blocks:
        free(block, 8 * MIB)


for step in range(12):
    if sys.argv[2] == "training":
        thread = threading.Thread(target=backward)
        thread.start()
        thread.join()
        continue
    # A tensor that grows never fits a block that was freed before.
    size = 4 * MIB if sys.argv[2] == "steady" else (4 + 2 * step) * MIB
    free(allocate(size), size)
print(json.dumps(counts))
