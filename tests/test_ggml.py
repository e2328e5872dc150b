"""The adapter against a real ggml, which shares none of the stand-in's beliefs.

TEST_GGML names another ggml to use: a directory with include/ and lib/.
"""

import os
import subprocess
from pathlib import Path

import pytest

from tests.harness import BUILD
from tests.real_llama import PACKAGE, compile_against, installed

SOURCES = ["tests/ggml/real.c", "tests/common/check.c", BUILD / "obj/shim.a"]


def real_ggml() -> Path:
    if "TEST_GGML" in os.environ:
        return Path(os.environ["TEST_GGML"]).resolve()
    return installed(PACKAGE, "ggml")


@pytest.fixture(scope="module")
def program(tmp_path_factory: pytest.TempPathFactory) -> Path:
    ggml, path = real_ggml(), tmp_path_factory.mktemp("ggml") / "real"
    libraries = [f"{ggml}/lib/libggml-base.so", f"-Wl,-rpath,{ggml}/lib", "-ldl", "-lpthread"]
    compile_against(ggml, *SOURCES, *libraries, "-o", path)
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
        "without_symbols",
    ],
)
@pytest.mark.parametrize("way", [{}, {"NO_SYMBOLS": "1"}], ids=["shared", "static"])
def test_a_real_ggml_is_read_as_it_means(
    program: Path, case: str, way: dict[str, str], tmp_path: Path
) -> None:
    env = {"HOME": str(tmp_path)} | way
    done = subprocess.run([program, case], capture_output=True, text=True, env=env)
    assert (done.returncode, done.stderr) == (0, "")
