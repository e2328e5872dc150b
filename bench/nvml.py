"""VRAM in use, as the driver reports it. This process has no shim, so the figure is real."""

import ctypes

from bench import BenchError

LIBRARY = "libnvidia-ml.so.1"


class Nvml:
    def __init__(self, bus_id: str) -> None:
        try:
            self._library = ctypes.CDLL(LIBRARY)
        except OSError as error:
            raise BenchError(f"peak VRAM needs the driver's NVML: {error}") from error
        self._device = ctypes.c_void_p()
        device, count = ctypes.byref(self._device), ctypes.c_uint()
        self._call("nvmlInit_v2")
        self._call("nvmlDeviceGetCount_v2", ctypes.byref(count))
        # Some containers hide the bus, and a lone GPU needs no address.
        if count.value == 1:
            self._call("nvmlDeviceGetHandleByIndex_v2", 0, device)
        else:
            self._call("nvmlDeviceGetHandleByPciBusId_v2", bus_id.encode(), device)

    def _call(self, name: str, *arguments: object) -> None:
        status = getattr(self._library, name)(*arguments)
        if status:
            raise BenchError(f"{name} failed with NVML error {status}")

    def used(self) -> int:
        """For the whole device: in a container, NVML may list no processes."""
        memory = (ctypes.c_ulonglong * 3)()  # total, free, used
        self._call("nvmlDeviceGetMemoryInfo", self._device, memory)
        return int(memory[2])

    def driver_version(self) -> str:
        text = ctypes.create_string_buffer(96)
        self._call("nvmlSystemGetDriverVersion", text, len(text))
        return text.value.decode()
