"""Real frameworks on a real GPU compute the same with and without spilling."""

import sys
from importlib.util import find_spec

import pytest

from tests.harness import MIB, ON_GPU, TOP, Result, Runner

pytestmark = [pytest.mark.builds("release"), pytest.mark.skipif(not ON_GPU, reason="needs a GPU")]

BUDGET = 512 * MIB
# By this much the driver's pool can pass the budget, as docs/compatibility.md says.
POOL_STEP = 32 * MIB
SPILLING = {"GREENBOOST_VRAM": "512M", "GREENBOOST_RAM": "6G"}
ALLOCATORS = ["backend:native", "expandable_segments:True", "backend:cudaMallocAsync"]
# These are known by the libraries that launch them, which only the real ones can confirm.
OWN_KERNELS = {"changed_in_place": "_ZN2at6native", "compiled": "triton_"}
# Autotuning chooses among kernels that round differently by timing them.
JAX = {"XLA_FLAGS": "--xla_gpu_autotune_level=0"}


def program(run: Runner, name: str, needs: str, shim: bool = True, **env: object) -> Result:
    if not find_spec(needs):
        pytest.skip(f"needs {needs}")
    env |= (SPILLING if shim else {}) | {"OMP_NUM_THREADS": 2}
    script = TOP / "tests/frameworks/programs.py"
    return run(sys.executable, script, name, env=env, shim=shim).ok()


def check_spilled(result: Result, excess: int = 0) -> None:
    assert result.stats["peak_bytes"]["vram"] <= BUDGET + excess
    assert result.stats["peak_bytes"]["ram"] >= BUDGET


@pytest.mark.parametrize(
    ("name", "needs", "allocator"),
    [
        *(("generate", "transformers", allocator) for allocator in ALLOCATORS),
        *(("train", "torch", allocator) for allocator in ALLOCATORS),
        *(("graphs", "torch", allocator) for allocator in ALLOCATORS),
        *(("changed_in_place", "torch", allocator) for allocator in ALLOCATORS),
        ("tables", "triton", ALLOCATORS[0]),
        ("compiled", "triton", ALLOCATORS[0]),
        ("triton_kernel", "triton", ALLOCATORS[0]),
        ("cupy_arrays", "cupy", ""),
    ],
)
def test_same_results(run: Runner, name: str, needs: str, allocator: str) -> None:
    spilled = program(run, name, needs, PYTORCH_CUDA_ALLOC_CONF=allocator, GREENBOOST_LOG="debug")
    native = program(run, name, needs, shim=False, PYTORCH_CUDA_ALLOC_CONF=allocator)
    assert spilled.stdout == native.stdout != ""
    check_spilled(spilled, POOL_STEP if "Async" in allocator else 0)
    if name in ("generate", "changed_in_place", "tables"):
        assert spilled.stats["launches"]["staged"] > 0
    if name in OWN_KERNELS:
        assert f"copies may overlap {OWN_KERNELS[name]}" in spilled.stderr


def test_jax(run: Runner) -> None:
    """Under the shim it takes three quarters of what is reported, as it does by default."""
    spilled = program(run, "jax_arrays", "jax", **JAX)
    native = program(run, "jax_arrays", "jax", False, XLA_PYTHON_CLIENT_PREALLOCATE="false", **JAX)
    assert spilled.stdout == native.stdout != ""
    check_spilled(spilled)


def test_tensors_are_shared_wherever_they_are(run: Runner) -> None:
    assert program(run, "sharing", "torch").stdout.split() == ["doubled"] * 3
