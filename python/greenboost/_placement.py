"""Steers the tensors that a thread creates.

PyTorch and CuPy reuse freed memory without asking CUDA, so the shim's roles alone would put
tensors in the wrong tier, both inside a block and after it. Each is given an allocator instead.
"""

import errno
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Literal

from greenboost._native import Error, allocate, api, check, last_error

_ROLES = {"vram": 1, "ram": 3}


class _Thread(threading.local):
    def __init__(self) -> None:
        self.tier: str | None = None
        self.routes = ExitStack()


_thread = _Thread()


def _cupy_route(cupy: Any, tier: str) -> Any:
    def malloc(size: int) -> Any:
        buffer = allocate(tier, size, cupy.cuda.Device().id, for_cpu=False)
        memory = cupy.cuda.UnownedMemory(buffer.gpu, size, buffer, buffer.device)
        return cupy.cuda.MemoryPointer(memory, 0)

    return cupy.cuda.using_allocator(malloc)


def _open_routes(routes: ExitStack, tier: str) -> None:
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    with_torch = torch is not None and torch.cuda.is_available()

    role = api.greenboost_set_role(_ROLES[tier])
    if role != -errno.ENOTSUP:
        routes.callback(api.greenboost_set_role, check(role))
    elif not with_torch and not cupy:
        raise Error(f"{last_error()}; or import PyTorch for CUDA, or CuPy, before the block")
    if with_torch:
        from greenboost import _torch

        routes.enter_context(_torch.route(tier))
    if cupy:
        routes.enter_context(_cupy_route(cupy, tier))


def _switch(tier: str | None) -> None:
    """One tier's routes at a time: which of two open pools PyTorch uses depends on its release."""
    if tier == _thread.tier:
        return
    _thread.tier = None
    _thread.routes.close()
    if tier:
        with ExitStack() as routes:
            _open_routes(routes, tier)
            _thread.routes, _thread.tier = routes.pop_all(), tier


@contextmanager
def placement(tier: Literal["ram", "vram"]) -> Iterator[None]:
    """The CUDA tensors that this thread creates inside the block are in `tier`, and stay there.

    It steers PyTorch, on its current GPU, and CuPy, if they have been imported. Under the shim it
    also gives a role to whatever else the thread allocates. Blocks nest.
    """
    if tier not in _ROLES:
        raise ValueError(f'bad tier {tier!r}: expected "ram" or "vram"')
    outer = _thread.tier
    try:
        _switch(tier)
        yield
    except RuntimeError as error:
        # PyTorch would blame the GPU.
        if type(error).__name__ == "OutOfMemoryError" and "out of memory" in last_error():
            error.args = (f'{error}\nIn greenboost.placement("{tier}"): {last_error()}',)
        raise
    finally:
        _switch(outer)
