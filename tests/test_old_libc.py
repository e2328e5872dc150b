"""The shim on glibc 2.31, from before dlsym and threads moved into libc, and not optimised."""

import pytest

from tests.harness import BUILD, MIB, SMALL_CARD, TOP, Runner
from tests.vm.debian import UnavailableError, once, output
from tests.vm.kernels import archive

PACKAGES = ["libc6", "libc6-dev", "linux-libc-dev"]
ROOT = BUILD / "old-libc/root"
PRODUCTS = BUILD / "old-libc/build"
LIBRARIES = ROOT / "usr/lib/x86_64-linux-gnu"
PROGRAMS = PRODUCTS / "tests/scenarios"
NEIGHBOUR = PRODUCTS / "tests/libs/neighbour.so"
SHIM = PRODUCTS / "libgreenboost_cuda.so"


def unpack() -> None:
    archive("bullseye").unpack(PACKAGES, ROOT)
    for link in (*LIBRARIES.iterdir(), *(ROOT / "usr/lib64").iterdir()):
        if link.is_symlink() and (target := link.readlink()).is_absolute():
            link.unlink()
            link.symlink_to(ROOT / target.relative_to("/"))


def compile_for_it() -> None:
    with once(ROOT, f"{ROOT} {PACKAGES}") as needed:
        if needed:
            unpack()
    flags = f"CFLAGS=-O0 --sysroot={ROOT} -B{LIBRARIES}"
    targets = [SHIM, NEIGHBOUR, PROGRAMS / "lookup"]
    output("make", "-sC", TOP, f"BUILD={PRODUCTS}", flags, *targets)


@pytest.mark.builds("release")
def test_it_works_there_and_on_a_newer_one(run: Runner) -> None:
    try:
        compile_for_it()
    except UnavailableError as error:
        pytest.skip(str(error))
    assert "GLIBC_2.34" not in output("objdump", "-T", SHIM)

    old = [LIBRARIES / "ld-2.31.so", "--library-path", f"{LIBRARIES}:{PRODUCTS}/sim"]
    env = SMALL_CARD | {"LD_PRELOAD": SHIM, "LD_LIBRARY_PATH": PRODUCTS / "sim"}
    for start in (old, []):
        program = [*start, PROGRAMS / "lookup"]
        result = run(*program, "allocate_by", "resolved_resolver", env=env).ok()
        assert result.stats["peak_bytes"]["ram"] >= 32 * MIB
        alone = run(*program, "other_names", NEIGHBOUR, shim=False).ok().stdout
        assert run(*program, "other_names", NEIGHBOUR, env=env).ok().stdout == alone
