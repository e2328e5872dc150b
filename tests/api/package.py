"""Programs that use the Python package with NumPy and the driver alone.

usage: package.py NAME
"""

import ctypes
import gc
import os
import pickle
import sys
import threading

import numpy as np
import pytest

import greenboost

MIB = 1 << 20
NUMPY_DTYPES = ["bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
NUMPY_DTYPES += ["float16", "float32", "float64", "complex64", "complex128"]


def driver():
    cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert cuda.cuCtxSetCurrent(context) == 0
    return cuda


def held():
    return greenboost.stats().ram_bytes


def gpu_address(tensor):
    """The first fields of a DLTensor are the address, and the device's type and number."""
    get = ctypes.pythonapi.PyCapsule_GetPointer
    get.argtypes, get.restype = (ctypes.py_object, ctypes.c_char_p), ctypes.c_void_p
    capsule = tensor.__dlpack__()
    at = get(capsule, b"dltensor")
    assert tuple((ctypes.c_int32 * 2).from_address(at + 8)) == tensor.__dlpack_device__() == (2, 0)
    return ctypes.c_uint64(ctypes.c_uint64.from_address(at).value)


def same_bytes():
    tensor = greenboost.empty((3, 1000), np.uint32)
    array, cuda, address = np.from_dlpack(tensor.cpu()), driver(), gpu_address(tensor)
    array[:] = np.arange(3000).reshape(3, 1000)
    copy = np.zeros_like(array)
    size = ctypes.c_size_t(array.nbytes)
    assert cuda.cuMemcpyDtoH_v2(ctypes.c_void_p(copy.ctypes.data), address, size) == 0
    assert copy.ravel().tolist() == list(range(3000))

    assert cuda.cuMemsetD32_v2(address, 7, ctypes.c_size_t(1000)) == cuda.cuCtxSynchronize() == 0
    assert array[:, 0].tolist() == [7, 1000, 2000]
    assert np.shares_memory(array, np.from_dlpack(tensor, device="cpu"))
    assert held() == 2 * MIB
    assert (tensor.fd is not None) == os.access("/dev/greenboost", os.R_OK | os.W_OK)
    print(greenboost.stats().preloaded)


def shapes_and_dtypes():
    for name in NUMPY_DTYPES:
        for dtype in (name, np.dtype(name), np.dtype(name).type):
            array = np.from_dlpack(greenboost.empty((2, 3), dtype).cpu())
            assert (array.dtype, array.strides) == (name, np.empty((2, 3), name).strides)
    for shape in (5, np.int8(5), (), (0,), [4, 0, 2], (1, 2, 1, 3), np.array([2, 2])):
        tensor = greenboost.empty(shape)
        array = np.from_dlpack(tensor.cpu())
        assert array.shape == tensor.shape == np.empty(shape).shape
        assert array.flags.c_contiguous
        assert array.flags.writeable


def lifetimes():
    gc.disable()
    tensor = greenboost.empty(MIB, "int32")
    part = np.from_dlpack(tensor.cpu())[5:]
    untaken = [tensor.__dlpack__(), tensor.__dlpack__(max_version=(1, 0))]
    del tensor
    while untaken:
        untaken.pop()
        part[:] = 3
        assert (part.sum(), held()) == (3 * (MIB - 5), 4 * MIB)

    last = [part]
    del part
    thread = threading.Thread(target=last.clear)
    thread.start()
    thread.join()
    assert held() == 0

    only = greenboost.empty(1).__dlpack__()
    assert held() == 2 * MIB
    del only
    assert held() == 0

    class Old:
        """What a library from before DLPack 1.0 asks for."""

        def __dlpack__(self):
            return greenboost.empty(4, "int8").cpu().__dlpack__()

    old = np.from_dlpack(Old())
    assert (old.shape, held()) == ((4,), 2 * MIB)
    del old
    assert held() == 0
    # For the interpreter's end to free.
    sys.kept = np.from_dlpack(greenboost.empty(1).cpu()), greenboost.empty(1)


def refusals():
    for dtype in ("float7", "", None, float, object, np.dtype(">f4"), np.dtype("U3"), 4):
        with pytest.raises(TypeError, match=r"bad dtype .*: expected one of bool, int8"):
            greenboost.empty(1, dtype)
    for shape in (1.5, (1, 2.0), "12", None, [[1]]):
        with pytest.raises(TypeError, match="bad shape"):
            greenboost.empty(shape)
    for shape in (-1, (2, -2, -2), (0, 1 << 63)):
        with pytest.raises(ValueError, match="bad shape"):
            greenboost.empty(shape)
    for shape in (129 * MIB, 1 << 63, 1 << 64, (1 << 32, 1 << 32), (1 << 64) + 1):
        with pytest.raises(MemoryError, match=r"out of memory: .* asked for"):
            greenboost.empty(shape, "uint8")
    for device in (-1, 99, 1 << 32):
        with pytest.raises(greenboost.Error, match=f"there is no GPU {device}"):
            greenboost.empty(1, device=device)
    with pytest.raises(ValueError, match="bad tier 'disk'"), greenboost.placement("disk"):
        pass
    with pytest.raises(greenboost.Error, match="greenboost run"), greenboost.placement("ram"):
        pass
    assert greenboost.stats().peak_ram_bytes == 0

    tensor = greenboost.empty(1)
    for options in ({"copy": True}, {"dl_device": (2, 1)}, {"dl_device": (8, 0)}):
        with pytest.raises(BufferError):
            tensor.__dlpack__(**options)
    with pytest.raises(TypeError, match="pickle"):
        pickle.dumps(tensor)


def unusable():
    """Prints what each function raises."""
    for call in (lambda: greenboost.empty(1), lambda: greenboost.placement("ram").__enter__()):
        with pytest.raises((greenboost.Error, ValueError)) as caught:
            call()
        print(f"{caught.typename}: {caught.value}")


def placement_under_the_shim():
    cuda = driver()

    def lands_in_ram():
        before, address = held(), ctypes.c_uint64()
        assert cuda.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(2 * MIB)) == 0
        return held() > before

    def interrupted():
        with greenboost.placement("vram"):
            assert not lands_in_ram()
            raise KeyError

    with greenboost.placement("ram"):
        with greenboost.placement("ram"):
            assert lands_in_ram()
        with pytest.raises(KeyError):
            interrupted()
        assert lands_in_ram()
    assert not lands_in_ram()

    before = greenboost.stats()
    tensor = greenboost.empty(MIB)
    assert (tensor.shape, held()) == ((MIB,), before.ram_bytes + 4 * MIB)
    assert before.vram_bytes == 4 * MIB


def segments():
    """What PyTorch's pools call."""
    native = ctypes.CDLL(greenboost._native.PATH)
    taken = []
    for tier in ("ram", "vram"):
        alloc = getattr(native, f"gb_python_segment_in_{tier}")
        alloc.argtypes, alloc.restype = (ctypes.c_size_t, ctypes.c_int), ctypes.c_void_p
        assert alloc(1 << 40, 0) is None
        taken += [alloc(2 * MIB, 0), alloc(20 * MIB, 0)]
    assert held() == greenboost.stats().vram_bytes == 22 * MIB
    for address in taken:
        native.gb_python_segment_free(ctypes.c_void_p(address))
    assert held() == greenboost.stats().vram_bytes == 0


globals()[sys.argv[1]]()
