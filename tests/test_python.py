"""The Python package: by itself, installed, and with whichever of its libraries are here."""

import json
import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.harness import BUILD, MIB, ON_GPU, SMALL_CARD, TOP, Result, Runner

pytestmark = pytest.mark.builds("release")
sim_only = pytest.mark.sim_only
gpu_only = pytest.mark.skipif(not ON_GPU, reason="needs a GPU")
either_way = pytest.mark.parametrize("shim", [True, False], ids=["preloaded", "alone"])

# The libraries may be on the caller's path.
PATHS = filter(None, [str(BUILD / "python"), os.environ.get("PYTHONPATH")])
PACKAGE = {"PYTHONPATH": os.pathsep.join(PATHS), "OMP_NUM_THREADS": 1}
# What a build needs of the tree.
SOURCES = ["LICENSE", "Makefile", "README.md", "VERSION", "pyproject.toml"]
SOURCES += ["include", "libshim", "python", "swap", "tools"]


def need(*modules: str) -> None:
    for module in modules:
        if not find_spec(module):
            pytest.skip(f"needs {module}")


def program(run: Runner, name: str, shim: bool = False, **env: object) -> Result:
    need("numpy")
    script = TOP / "tests/api/package.py"
    result = run(sys.executable, script, name, env=SMALL_CARD | PACKAGE | env, shim=shim).ok()
    assert result.stderr == "" or "GREENBOOST_RAM" in env or "SIM_DRIVER_VERSION" in env
    return result


@either_way
def test_the_cpu_and_the_gpu_see_the_same_bytes(run: Runner, shim: bool) -> None:
    assert program(run, "same_bytes", shim).stdout == f"{shim}\n"


@pytest.mark.parametrize("name", ["shapes_and_dtypes", "lifetimes", "refusals", "segments"])
def test_without_the_shim(run: Runner, name: str) -> None:
    program(run, name)


def test_the_package_uses_the_preloaded_copy(run: Runner) -> None:
    assert program(run, "placement_under_the_shim", True).stats["peak_bytes"]["ram"] == 8 * MIB


@sim_only
@pytest.mark.parametrize(
    ("env", "words"),
    [
        ({"LD_LIBRARY_PATH": None}, "Error: there is no NVIDIA driver: libcuda.so.1"),
        ({"SIM_GPUS": 0}, "Error: there is no GPU that CUDA can see"),
        ({"SIM_DRIVER_VERSION": 11080}, "Error: this NVIDIA driver is older than 525"),
        ({"GREENBOOST_ENABLE": "off"}, "Error: GreenBoost is turned off"),
        ({"GREENBOOST_RAM": "lots"}, 'ValueError: GREENBOOST_RAM: bad value "lots"'),
    ],
)
def test_an_unusable_machine_raises(run: Runner, env: dict[str, object], words: str) -> None:
    if "LD_LIBRARY_PATH" in env and Path("/proc/driver/nvidia").exists():
        pytest.skip("this machine has a driver")
    lines = program(run, "unusable", **env).stdout.splitlines()
    assert [line[: len(words)] for line in lines] == [words, words]


def pip(*args: object, **env: object) -> None:
    """With this environment's build backend, so that it needs no network."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("MAKE")}
    options = ["--quiet", "--no-index", "--no-build-isolation", "--no-cache-dir"]
    command = [sys.executable, "-m", "pip", *map(str, args), *options]
    subprocess.run(command, env=inherited | {k: str(v) for k, v in env.items()}, check=True)


@sim_only
def test_it_installs_from_a_git_url(run: Runner) -> None:
    """pip makes a wheel of the clone, and then installs that in an empty environment."""
    need("hatchling")
    if not shutil.which("git"):
        pytest.skip("needs git")
    origin, venv = run.home / "origin", run.home / "venv"
    origin.mkdir()
    subprocess.run(["cp", "-r", *SOURCES, origin], cwd=TOP, check=True)
    git = ["git", "-C", origin, "-c", "user.name=Test", "-c", "user.email=test@localhost"]
    for args in (["init", "-q"], ["add", "."], ["commit", "-qm", "Sources", "--no-gpg-sign"]):
        subprocess.run([*git, *args], check=True)

    pip("wheel", "-w", run.home, f"git+file://{origin}", BUILD="build", CFLAGS="-O0")
    [wheel] = run.home.glob("greenboost-*-py3-none-linux_x86_64.whl")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    pip("--python", venv / "bin/python", "install", wheel)
    [installed] = venv.glob("lib/*/site-packages")
    assert {path.name.partition("-")[0] for path in installed.iterdir()} == {"greenboost"}
    assert (installed / "greenboost/py.typed").exists()

    command, version = venv / "bin/greenboost", (TOP / "VERSION").read_text()
    assert run(command, "--version", shim=False).ok().stdout == f"greenboost {version}"
    code = "import greenboost as g; t = g.empty(9); print(g.stats().ram_bytes, g.stats().preloaded)"
    python = [venv / "bin/python", "-c", code]
    assert run(*python, shim=False).ok().stdout == f"{2 * MIB} False\n"
    assert run(command, "run", *python, shim=False).ok().stdout == f"{2 * MIB} True\n"

    # The program that it runs inherits nothing from the interpreter.
    state = ["/bin/sh", "-c", "grep SigIgn /proc/self/status; echo $LC_CTYPE"]
    plain = {"shim": False, "env": {"LANG": "C", "LC_ALL": None, "LC_CTYPE": None}}
    assert run(command, "run", *state, **plain).ok().stdout == run(*state, **plain).ok().stdout


def with_library(run: Runner, name: str, needs: str, shim: bool, **env: object) -> None:
    need("numpy", needs)
    script, device = TOP / "tests/api/libraries.py", "cuda" if ON_GPU else "cpu"
    env |= PACKAGE | {"GREENBOOST_RAM": "1G"}
    run(sys.executable, script, name, device, env=env, shim=shim).ok()


@either_way
@pytest.mark.parametrize(
    ("name", "needs"),
    [
        ("torch_views", "torch"),
        pytest.param("cupy_views", "cupy", marks=gpu_only),
        ("generation", "transformers"),
    ],
)
def test_a_library(run: Runner, name: str, needs: str, shim: bool) -> None:
    with_library(run, name, needs, shim)


@pytest.mark.parametrize(
    ("name", "needs"),
    [
        ("cache_operations", "transformers"),
        pytest.param("flat_vram", "transformers", marks=gpu_only),
        ("pressed", "kvpress"),
        # Without its compiled extension, importing ExLlamaV3 would build that.
        ("exllama_pages", "exllamav3_ext"),
        pytest.param("exllama_generation", "exllamav3_ext", marks=gpu_only),
    ],
)
def test_a_cache(run: Runner, name: str, needs: str) -> None:
    with_library(run, name, needs, shim=False)


@gpu_only
@pytest.mark.parametrize(
    ("name", "allocator", "shim"),
    [
        ("torch_placement", "backend:native", False),
        ("torch_placement", "backend:native", True),
        ("torch_placement", "expandable_segments:True", False),
        ("torch_placement_refused", "backend:cudaMallocAsync", False),
    ],
)
def test_placement_in_pytorch(run: Runner, name: str, allocator: str, shim: bool) -> None:
    with_library(run, name, "torch", shim, PYTORCH_CUDA_ALLOC_CONF=allocator)


def example(run: Runner, name: str, needs: str, *args: str, shim: bool = False) -> Result:
    """With no GPU the model is on the CPU, where the caches are in ordinary memory."""
    need(needs, "accelerate")
    with_library(run, "write_model", "transformers", shim=False)
    env = PACKAGE | {"HF_HUB_OFFLINE": 1, "GREENBOOST_VRAM": "256M"}
    return run(sys.executable, TOP / "examples" / name, "model", *args, env=env, shim=shim).ok()


@pytest.mark.parametrize(
    ("name", "needs", "args"),
    [
        ("long_context.py", "transformers", ("text", "Who jumps?")),
        ("pressed_context.py", "kvpress", ("text", "Who jumps?")),
        pytest.param("exllama.py", "exllamav3_ext", ("Hello",), marks=gpu_only),
    ],
)
def test_an_example_cache(run: Runner, name: str, needs: str, args: tuple[str, ...]) -> None:
    [ram] = re.findall(r"(\d+) MiB of RAM", example(run, name, needs, *args).stdout)
    assert (int(ram) > 0) == ON_GPU


def test_the_example_conversion(run: Runner) -> None:
    result = example(run, "to_fp8.py", "modelopt", "text", "fp8", shim=ON_GPU)
    with (run.home / "fp8/model.safetensors").open("rb") as file:
        tensors = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    assert tensors["model.layers.1.mlp.up_proj.weight"]["dtype"] == "F8_E4M3"
    assert not ON_GPU or result.stats["peak_bytes"]["ram"] >= 128 * MIB
