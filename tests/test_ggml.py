"""The adapter against a real ggml, which shares none of the stand-in's beliefs.

TEST_GGML names another ggml to use: a directory with include/ and lib/.
"""

import asyncio
import fcntl
import os
import subprocess
from pathlib import Path

import pytest
from rattler import Gateway, MatchSpec, install

from tests.harness import BUILD, TOP

# From conda-forge. Only its libggml-base is used, which needs no other package.
PACKAGE = "llama.cpp ==9222 cpu_mkl_h261e0c4_0"
SOURCES = ["tests/ggml/real.c", "tests/common/check.c", BUILD / "obj/shim.a"]


async def install_package(prefix: Path) -> None:
    [records] = await Gateway().query(
        ["conda-forge"], ["linux-64"], [MatchSpec(PACKAGE)], recursive=False
    )
    await install(records, prefix, show_progress=False)


def real_ggml() -> Path:
    if "TEST_GGML" in os.environ:
        return Path(os.environ["TEST_GGML"]).resolve()
    prefix = BUILD / "ggml"
    BUILD.mkdir(exist_ok=True)
    with (BUILD / "ggml.installed").open("a+") as stamp:
        fcntl.flock(stamp, fcntl.LOCK_EX)
        stamp.seek(0)
        if stamp.read() != PACKAGE:
            asyncio.run(install_package(prefix))
            stamp.truncate(0)
            stamp.write(PACKAGE)
    return prefix


@pytest.fixture(scope="module")
def program(tmp_path_factory: pytest.TempPathFactory) -> Path:
    ggml, path = real_ggml(), tmp_path_factory.mktemp("ggml") / "real"
    flags = ["-std=gnu11", "-Wall", "-Wextra", "-Werror", "-D_GNU_SOURCE"]
    flags += ["-fPIC", "-Ilibshim", "-Itests", f"-isystem{ggml}/include"]
    libraries = [f"{ggml}/lib/libggml-base.so", f"-Wl,-rpath,{ggml}/lib", "-ldl", "-lpthread"]
    compiler = os.environ.get("CC", "cc").split()
    subprocess.run([*compiler, *flags, *SOURCES, *libraries, "-o", path], cwd=TOP, check=True)
    return path


@pytest.mark.parametrize(
    "case",
    [
        "layout",
        "experts",
        "two_tensors_of_ids",
        "batched_products",
        "written",
        "attention",
        "graph_of_one_node",
        "biased_router",
        "sigmoid_router",
        "drafting_layer",
    ],
)
def test_a_real_ggml_is_read_as_it_means(program: Path, case: str, tmp_path: Path) -> None:
    done = subprocess.run([program, case], capture_output=True, text=True, env={"HOME": tmp_path})
    assert (done.returncode, done.stderr) == (0, "")
