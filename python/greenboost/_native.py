"""include/greenboost.h and the helpers in python/native, through ctypes."""

import ctypes
import errno
import operator
from ctypes import POINTER, c_bool, c_char_p, c_int, c_size_t, c_uint, c_void_p, py_object
from dataclasses import dataclass
from pathlib import Path

PATH = str(Path(__file__).with_name("libgreenboost_python.so"))

TIERS = {"vram": 1, "ram": 2}
_GPU_ONLY = 1


class Error(RuntimeError):
    """There is no driver or no such GPU, or it cannot do what was asked."""

    __module__ = "greenboost"


class _Buffer(ctypes.Structure):
    _fields_ = (("gpu", c_void_p), ("cpu", c_void_p), ("size", c_size_t), ("fd", c_int))


# The first lets go of the GIL for a call, and the second keeps it.
api = ctypes.CDLL(PATH)
capsules = ctypes.PyDLL(PATH)

api.greenboost_alloc.argtypes = (POINTER(POINTER(_Buffer)), c_int, c_int, c_size_t, c_uint)
api.greenboost_get_stats.argtypes = (c_void_p, c_size_t)
api.greenboost_last_error.restype = c_char_p
capsules.gb_python_hold.restype = py_object
capsules.gb_python_view.argtypes = (py_object, c_void_p, c_bool)
capsules.gb_python_view.restype = py_object


def last_error() -> str:
    return bytes(api.greenboost_last_error()).decode(errors="replace")


def check(result: int) -> int:
    if result >= 0:
        return result
    kinds = {errno.ENOMEM: MemoryError, errno.EINVAL: ValueError}
    raise kinds.get(-result, Error)(last_error())


@dataclass(frozen=True)
class Buffer:
    """The memory lives as long as `hold`, or any DLPack view that was made from that."""

    hold: object
    device: int
    gpu: int
    cpu: int | None
    fd: int | None


def allocate(tier: str, size: int, device: int, for_cpu: bool) -> Buffer:
    # ctypes would drop the high bits of both.
    device = operator.index(device)
    if c_int(device).value != device:
        raise Error(f"there is no GPU {device}")
    if c_size_t(size).value != size:
        raise MemoryError(f"out of memory: {size} bytes were asked for, which no machine has")

    pointer = POINTER(_Buffer)()
    flags = 0 if for_cpu else _GPU_ONLY
    try:
        # An empty tensor too must have an address.
        check(api.greenboost_alloc(pointer, device, TIERS[tier], max(size, 1), flags))
    finally:
        # Also if a KeyboardInterrupt came during the call, which can take seconds.
        hold = capsules.gb_python_hold(pointer) if pointer else None
    made = pointer.contents
    return Buffer(hold, device, made.gpu, made.cpu, made.fd if made.fd >= 0 else None)
