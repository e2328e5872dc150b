"""PyTorch's side of the package. Imported only by a program that has imported PyTorch."""

import ctypes
import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch

from greenboost import _native, _tensor


def empty(shape: Sequence[int], dtype: Any, device: Any) -> Any:
    """An ordinary tensor for `device`, in RAM."""
    device = torch.device(device)
    # One that was made in inference mode could never be written outside it.
    with torch.inference_mode(False):
        if device.type == "cpu":
            return torch.empty(shape, dtype=dtype, device=device)
        if device.type != "cuda":
            raise _native.Error(f"a tensor for {device} cannot be put in RAM")
        index = torch.cuda.current_device() if device.index is None else device.index
        return torch.from_dlpack(_tensor.make(shape, dtype, index, for_cpu=False))


def _keep_for_good(value: object) -> None:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


@functools.cache
def _allocator(tier: str) -> Any:
    names = (f"gb_python_segment_in_{tier}", "gb_python_segment_free")
    allocator = torch.cuda.memory.CUDAPluggableAllocator(_native.PATH, *names).allocator()
    _keep_for_good(allocator)
    return allocator


def _check_pools_work() -> None:
    if torch.__version__ < "2.8":
        raise _native.Error(f"placement() needs PyTorch 2.8 or later, not {torch.__version__}")
    if (backend := torch.cuda.get_allocator_backend()) != "native":
        raise _native.Error(f"placement() needs PyTorch's native allocator, not {backend}")
    if torch.cuda.is_current_stream_capturing():
        raise _native.Error("placement() cannot be used in a capture, whose graph owns its tensors")


@contextmanager
def route(tier: str) -> Iterator[None]:
    """Gives this thread's tensors on the current GPU a pool of their own."""
    _check_pools_work()
    # What earlier pools' tensors have left. Inside a pool, PyTorch fails without freeing it.
    with suppress(RuntimeError):
        torch.cuda.empty_cache()
    device = torch.cuda.current_device()
    pool = torch.cuda.MemPool(_allocator(tier))
    # Its destructor aborts the process if any thread is in another pool. So that never runs, and
    # the pool is released by hand: from then on empty_cache() frees its unused segments.
    _keep_for_good(pool)
    try:
        with torch.cuda.use_mem_pool(pool, device):
            yield
    finally:
        torch._C._cuda_releasePool(device, pool.id)
