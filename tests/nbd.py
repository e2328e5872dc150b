"""As much of libnbd as the tests need. Debian's binding is not for a virtual environment."""

import ctypes
from pathlib import Path

import pytest


class Client:
    """A connection. A request that fails raises OSError."""

    def __init__(self, socket: Path) -> None:
        try:
            self.library = ctypes.CDLL("libnbd.so.0")
        except OSError:
            pytest.skip("needs libnbd, which `make test` installs")
        self.library.nbd_create.restype = ctypes.c_void_p
        self.library.nbd_get_size.restype = ctypes.c_int64
        self.library.nbd_get_error.restype = ctypes.c_char_p
        self.handle = ctypes.c_void_p(self.library.nbd_create())
        # It is the server's checks that are being tested.
        self.call("set_strict_mode", 0)
        self.call("connect_unix", bytes(socket))

    def call(self, name: str, *args: int | bytes | ctypes.Array) -> int:
        wide = [ctypes.c_uint64(arg) if isinstance(arg, int) else arg for arg in args]
        result = getattr(self.library, f"nbd_{name}")(self.handle, *wide)
        if result < 0:
            raise OSError(self.library.nbd_get_errno(), self.library.nbd_get_error().decode())
        return result

    def read(self, offset: int, size: int) -> bytes:
        buffer = ctypes.create_string_buffer(size)
        self.call("pread", buffer, size, offset, 0)
        return buffer.raw

    def write(self, offset: int, data: bytes) -> None:
        self.call("pwrite", data, len(data), offset, 0)

    def close(self) -> None:
        self.library.nbd_close(self.handle)
