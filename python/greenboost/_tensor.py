"""Tensors in RAM, for any library that speaks DLPack."""

import ctypes
import math
import operator
from collections.abc import Iterable
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from typing import SupportsIndex

from greenboost._native import Buffer, allocate, capsules

_CPU = 1
_CUDA = 2

# DLPack's code, and the bits.
_DTYPES = {
    "bool": (6, 8),
    **{f"int{bits}": (0, bits) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (1, bits) for bits in (8, 16, 32, 64)},
    **{f"float{bits}": (2, bits) for bits in (16, 32, 64)},
    "bfloat16": (4, 16),
    "float8_e4m3fn": (10, 8),
    "float8_e5m2": (12, 8),
    "complex64": (5, 64),
    "complex128": (5, 128),
}


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class Tensor:
    """What empty() returns. Pass it, or its cpu(), to a library's from_dlpack()."""

    def __init__(
        self, buffer: Buffer, shape: tuple[int, ...], dtype: str, on_cpu: bool = False
    ) -> None:
        self._buffer = buffer
        self._shape = shape
        self._dtype = dtype
        self._on_cpu = on_cpu

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> str:
        return self._dtype

    @property
    def fd(self) -> int | None:
        """The dma-buf, if the RAM is the module's. It closes with the memory: dup it to keep it."""
        return self._buffer.fd

    def cpu(self) -> "Tensor":
        """The same bytes for the CPU. Wait for the GPU's work on them before you touch them."""
        return Tensor(self._buffer, self._shape, self._dtype, on_cpu=True)

    def __repr__(self) -> str:
        device = "cpu" if self._on_cpu else f"cuda:{self._buffer.device}"
        return f"<greenboost.Tensor {self._shape} of {self._dtype} for {device}>"

    def __dlpack_device__(self) -> tuple[int, int]:
        return (_CPU, 0) if self._on_cpu else (_CUDA, self._buffer.device)

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        # It queues no work of its own, so there is nothing for the stream to wait for.
        if copy:
            raise BufferError("a greenboost.Tensor gives only views: copy one of those")
        device = tuple(dl_device or self.__dlpack_device__())
        data = {(_CPU, 0): self._buffer.cpu, (_CUDA, self._buffer.device): self._buffer.gpu}
        address = next((at for where, at in data.items() if where == device), None)
        if not address:
            raise BufferError(f"{self!r} has no view for the DLPack device {device}")

        ndim = len(self._shape)
        strides = (_span(self._shape[axis + 1 :]) for axis in range(ndim))
        axes = c_int64 * ndim
        code, bits = _DTYPES[self._dtype]
        tensor = _DLTensor(address, device, ndim, code, bits, 1, axes(*self._shape), axes(*strides))
        versioned = max_version is not None and max_version[0] >= 1
        return capsules.gb_python_view(self._buffer.hold, ctypes.byref(tensor), versioned)


def _span(shape: tuple[int, ...]) -> int:
    return math.prod(max(length, 1) for length in shape)


def _name_of(dtype: object) -> str:
    name = dtype.__name__ if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
    if name not in _DTYPES:
        raise TypeError(f"bad dtype {dtype!r}: expected one of {', '.join(_DTYPES)}")
    return name


def _lengths_of(shape: SupportsIndex | Iterable[SupportsIndex]) -> tuple[int, ...]:
    try:
        lengths = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
    except TypeError:
        raise TypeError(f"bad shape {shape!r}: expected a whole number, or several") from None
    if any(length < 0 for length in lengths):
        raise ValueError(f"bad shape {shape!r}: a length is negative")
    if 0 in lengths and _span(lengths) >= 1 << 63:
        raise ValueError(f"bad shape {shape!r}: its strides do not fit in 64 bits")
    return lengths


def make(
    shape: SupportsIndex | Iterable[SupportsIndex], dtype: object, device: int, for_cpu: bool
) -> Tensor:
    lengths, name = _lengths_of(shape), _name_of(dtype)
    size = math.prod(lengths) * _DTYPES[name][1] // 8
    return Tensor(allocate("ram", size, device, for_cpu), lengths, name)


def empty(
    shape: SupportsIndex | Iterable[SupportsIndex], dtype: object = "float32", *, device: int = 0
) -> Tensor:
    """A CUDA tensor for GPU `device` that is in RAM, where the CPU can see it too.

    `dtype` is a name such as "bfloat16", or a dtype of NumPy, CuPy or PyTorch. The memory lives as
    long as the result or any view of it. Raises MemoryError if the RAM or its budget has no room,
    and Error if there is no driver or no such GPU.
    """
    return make(shape, dtype, device, for_cpu=True)
