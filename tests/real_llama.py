"""A real llama.cpp from conda-forge, built for the CPU, and given a GPU by ggml/card.c."""

import asyncio
import fcntl
import os
import shutil
import subprocess
from pathlib import Path

from rattler import Gateway, MatchSpec, install

from tests.harness import BUILD, TOP

# None of the packages that it depends on are installed. Its libggml-base needs none.
PACKAGE = "llama.cpp ==9222 cpu_mkl_h261e0c4_0"
# Its programs need a newer C++ library than a distribution may have.
RUNTIME = ("libstdcxx ==15.2.0", "openssl ==3.5.4")
REPLACED = ("libggml-vulkan.so.0", "libggml-blas.so.0")


async def _install(package: str, prefix: Path) -> None:
    [records] = await Gateway().query(
        ["conda-forge"], ["linux-64"], [MatchSpec(package)], recursive=False
    )
    newest = max(records, key=lambda record: record.build_number)
    await install([newest], prefix, show_progress=False)


def installed(package: str, name: str) -> Path:
    """The prefix of that name in the build directory, with the package in it."""
    BUILD.mkdir(exist_ok=True)
    with (BUILD / f"{name}.installed").open("a+") as stamp:
        fcntl.flock(stamp, fcntl.LOCK_EX)
        stamp.seek(0)
        if stamp.read() != package:
            asyncio.run(_install(package, BUILD / name))
            stamp.truncate(0)
            stamp.write(package)
    return BUILD / name


def compile_against(ggml: Path, *arguments: str | Path) -> None:
    flags = ["-std=gnu11", "-Wall", "-Wextra", "-Werror", "-D_GNU_SOURCE"]
    flags += ["-fPIC", "-Ilibshim", "-Itests", f"-isystem{ggml}/include"]
    subprocess.run([*os.environ.get("CC", "cc").split(), *flags, *arguments], cwd=TOP, check=True)


def server_in(top: Path) -> Path:
    """Makes a prefix there, and returns its llama-server. That finds libraries in ../lib."""
    llama = installed(PACKAGE, "ggml")
    (top / "bin").mkdir()
    (top / "lib").mkdir()
    for prefix in (llama, *(installed(package, package.split()[0]) for package in RUNTIME)):
        for library in prefix.glob("lib/*.so.*"):
            if library.name not in REPLACED:
                (top / "lib" / library.name).symlink_to(library)
    for name in REPLACED:
        linked = [BUILD / "sim/libcuda.so.1", "-o", top / "lib" / name]
        compile_against(llama, "-shared", "tests/ggml/card.c", *linked)
    return Path(shutil.copy(llama / "bin/llama-server", top / "bin"))
