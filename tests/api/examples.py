"""Builds the examples of the C API."""

import subprocess
from pathlib import Path

from tests.harness import BUILD, TOP, cuda_include


def build_example(name: str, output: Path, *flags: object) -> Path:
    """With the real cuda.h. The simulator stands in for the driver at link time."""
    source, driver = TOP / f"examples/{name}.c", BUILD / "sim/libcuda.so.1"
    cuda = ["-isystem", cuda_include(), driver]
    command = ["cc", "-Wall", "-Werror", source, "-o", output, *flags, *cuda]
    subprocess.run(list(map(str, command)), check=True)
    return output
