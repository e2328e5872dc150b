"""Formatters, linters and compiler warnings. `make lint` runs only these."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import BUILD, TOP, cuda_include

SOURCE_DIRS = ["bench", "examples", "include", "kmod", "libshim", "python"]
SOURCE_DIRS += ["packaging", "swap", "tests", "tools"]
# They include llama.h, which only `make bench` is given.
NEEDS_LLAMA = ("bench/engine.c", "bench/logits.c", "bench/timed.c", "bench/trace.c")
# test_ggml.py compiles it, with every warning, once it has installed ggml's headers.
NEEDS_GGML = ("tests/ggml/",)
# test_vm.py checks these with each kernel's own tools.
KERNEL_CODE = ("kmod/", "tests/vm/peer/")
# How far clang's analyser follows each function. Its default takes four times as long.
ANALYSER_NODES = os.environ.get("ANALYSER_NODES", "40000")


def sources(pattern: str) -> list[str]:
    found = (path for directory in SOURCE_DIRS for path in (TOP / directory).rglob(pattern))
    return sorted(str(path.relative_to(TOP)) for path in found)


def user_space_sources() -> list[str]:
    elsewhere = NEEDS_LLAMA + NEEDS_GGML + KERNEL_CODE
    return [name for name in sources("*.c") if not name.startswith(elsewhere)]


def clang(tool: str) -> str:
    """Version 14 where there is a choice, because versions disagree."""
    return shutil.which(f"{tool}-14") or tool


def check(*command: str | Path) -> None:
    # The make that started the tests must not pass its options and variables on.
    env = {name: value for name, value in os.environ.items() if name not in {"MAKEFLAGS", "MFLAGS"}}
    done = subprocess.run(command, cwd=TOP, env=env, capture_output=True, text=True)
    if done.returncode:
        pytest.fail(done.stdout + done.stderr, pytrace=False)


def test_no_compiler_warnings() -> None:
    objects = [BUILD / "werror/obj" / Path(name).with_suffix(".o") for name in user_space_sources()]
    flags = f"CPPFLAGS=-isystem {cuda_include()}"
    check("make", "-sk", f"BUILD={BUILD / 'werror'}", "WERROR=1", flags, *objects)


def test_clang_format() -> None:
    check(clang("clang-format"), "--dry-run", "--Werror", *sources("*.[ch]"))


@pytest.mark.parametrize("source", user_space_sources())
def test_clang_tidy(source: str) -> None:
    flags = ["-std=gnu11", "-Wall", "-Wextra", "-D_GNU_SOURCE", '-DGB_VERSION=""']
    flags += ["-Xclang", "-analyzer-config", "-Xclang", f"max-nodes={ANALYSER_NODES}"]
    includes = ["-Iinclude", "-Ilibshim", "-Itests", "-isystem", str(cuda_include())]
    check(clang("clang-tidy"), "--quiet", source, "--", *flags, *includes)


def test_ptx_is_current() -> None:
    check("make", "-s", f"BUILD={BUILD}", "check-ptx")


@pytest.mark.parametrize("name", sources("*.ptx"))
def test_no_kernel_reads_shared_memory_before_its_first_barrier(name: str) -> None:
    """A compiler has moved such a load, which the simulator's single thread cannot show."""
    for kernel in (TOP / name).read_text().split(".entry ")[1:]:
        assert "ld.shared" not in kernel.partition("bar.sync")[0], kernel.partition("(")[0]


def test_shellcheck() -> None:
    others = [".ci/run", "debian/greenboost.prerm", "dkms.conf", "man/completion.bash"]
    packaging = ["PKGBUILD", "greenboost.install", "install.sh", "turn-off", "uninstall.sh"]
    others += [f"packaging/{name}" for name in packaging]
    check("shellcheck", *others, "tests/vm/init", *sorted((TOP / "scripts").iterdir()))


@pytest.mark.parametrize("action", ["check", "format --check"])
def test_ruff(action: str) -> None:
    check(sys.executable, "-m", "ruff", *action.split(), "--no-cache", *sources("*.py"))


def test_mypy() -> None:
    typed = ["bench", "examples", "packaging", "python"]
    check(sys.executable, "-m", "mypy", "--strict", f"--cache-dir={BUILD / 'mypy'}", *typed)
