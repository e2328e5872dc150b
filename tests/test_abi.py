"""The declarations that replace cuda.h and nvml.h, compared with the real ones."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.harness import TOP, cuda_include


def read(*headers: str) -> str:
    return "".join((TOP / header).read_text() for header in headers)


CUDA = read("libshim/cuda/abi.h", "tests/common/cuda_extra.h")
NVML = read("libshim/cuda/nvml_abi.h")
HEADERS = {"cuda.h": "common/cuda_extra.h", "nvml.h": "cuda/nvml_abi.h"}
# Members that stand in for several of NVIDIA's.
PADDING = {"unused_src", "unused_dst", "unused_rest"}
NESTED = [
    "offsetof(CUlaunchAttribute, value.programmaticStreamSerializationAllowed)",
    "offsetof(CUstreamBatchMemOpParams, waitValue.address)",
]


def cc(*args: object, source: str | None = None) -> str:
    includes = ["-I", TOP / "libshim", "-I", TOP / "tests", "-isystem", cuda_include()]
    command = [*os.environ.get("CC", "cc").split(), "-std=gnu11", *map(str, [*includes, *args])]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def constants(ours: str) -> list[str]:
    names = re.findall(r"^\t((?:CU|NVML)\w+) = ", ours, re.MULTILINE)
    return names + re.findall(r"^#define ((?:CU|nvml)\w+) ", ours, re.MULTILINE)


def scalar_types(ours: str) -> list[str]:
    names = re.findall(r"^typedef (?!struct|union)[\w ]+ (\w+);", ours, re.MULTILINE)
    names += re.findall(r"^typedef struct \w+ \*(\w+);", ours, re.MULTILINE)
    return [f"sizeof({name})" for name in names]


def layouts(ours: str) -> list[str]:
    facts = []
    for body, names in re.findall(
        r"^typedef (?:struct|union) \{(.*?)^\} (.*?);", ours, re.M | re.S
    ):
        outer = "\n".join(re.findall(r"^\t(?!\t).*", body, re.MULTILINE))
        members = set(re.findall(r"(\w+)(?:\[\d+\])?[,;]", outer)) - PADDING
        for name in names.split(", "):
            facts += [f"sizeof({name})", f"_Alignof({name})"]
            facts += [f"offsetof({name}, {member})" for member in sorted(members)]
            facts += [f"sizeof((({name} *)0)->{member})" for member in sorted(members)]
    return facts


def evaluate(header: str, facts: list[str], program: Path) -> dict[str, str]:
    lines = "".join(f'printf("%lld\\n", (long long)({fact}));\n' for fact in facts)
    includes = "".join(f"#include <{name}>\n" for name in ("stddef.h", "stdio.h", header))
    cc("-x", "c", "-", "-o", program, source=f"{includes}int main(void) {{\n{lines}}}\n")
    return dict(zip(facts, subprocess.check_output([program], text=True).split(), strict=True))


@pytest.mark.parametrize(
    ("real", "facts", "example"),
    [
        ("cuda.h", constants(CUDA), "CU_STREAM_PER_THREAD"),
        ("cuda.h", scalar_types(CUDA), "sizeof(CUdeviceptr)"),
        ("cuda.h", layouts(CUDA) + NESTED, "offsetof(CUDA_MEMCPY3D_PEER, dstDevice)"),
        ("nvml.h", constants(NVML) + scalar_types(NVML), "nvmlMemory_v2"),
        ("nvml.h", layouts(NVML), "offsetof(nvmlMemory_v2_t, reserved)"),
    ],
)
def test_values(real: str, facts: list[str], example: str, tmp_path: Path) -> None:
    assert example in facts
    ours = evaluate(HEADERS[real], facts, tmp_path / "ours")
    assert ours == evaluate(real, facts, tmp_path / "real")


def test_prototypes_and_versions() -> None:
    assert cc("-fsyntax-only", TOP / "tests/abi/prototypes.c") == ""


def hooked_rows() -> list[tuple[str, str]]:
    """The name and the version of each."""
    source = """
        #include "cuda/calls.h"
        #define ROW(name, suffix, version, ...) @ name version
        GB_HOOKED_CALLS(ROW) GB_STREAM_CALLS(ROW) GB_COPY_CALLS(ROW)
    """
    return re.findall(r"@ (\w+) (\d+)", cc("-E", "-P", "-", source=source))


def test_no_newer_variant_escapes_the_hooks() -> None:
    """A runtime that is given a variant with no row would bypass the shim."""
    newest: dict[str, int] = {}
    for name, version in hooked_rows():
        newest[name] = max(int(version), newest.get(name, 0))
    assert newest["cuMemAlloc"] == 3020

    real = re.findall(r"PFN_(\w+)_v(\d+)\)", (cuda_include() / "cudaTypedefs.h").read_text())
    assert [row for row in real if row[0] in newest and int(row[1]) > newest[row[0]]] == []


def types_that_reach_memory(header: str) -> set[str]:
    """Those that hold a device address or a handle to memory, however deep inside."""
    while (flat := re.sub(r"(\{[^{}]*)\{([^{}]*)\}", r"\1\2", header)) != header:
        header = flat
    made_of = [
        (set(re.findall(r"\w+", tag + " " + name)), set(re.findall(r"\w+", body)))
        for tag, body, name in re.findall(
            r"(?:struct|union) +(\w*)\s*\{(.*?)\}(.*?);", header, re.S
        )
    ]
    aliases = re.findall(r"typedef (?:struct |union )?(\w+) +(\w+);", header)
    made_of += [({alias}, {original}) for original, alias in aliases]

    found = {"CUdeviceptr", "CUmemGenericAllocationHandle"}
    while more := {name for names, parts in made_of if parts & found for name in names} - found:
        found |= more
    return found


def calls_that_may_matter() -> set[str]:
    """A `void *` may be a device address too, and a launch or a copy may name none."""
    header = cc("-E", "-P", "-", source="#include <cuda.h>")
    types = "|".join(types_that_reach_memory(header))
    return {
        re.sub(r"_v\d+$", "", name)
        for name, parameters in re.findall(r"CUresult\s+(cu\w+)\s*\((.*?)\);", header, re.S)
        if re.search(rf"\b({types})\b|void\s*\*", parameters)
        or re.search(r"[Cc]apture|Launch|[Cc]py|Memset|KernelNode", name)
    }


def test_every_call_that_takes_memory_or_captures_is_hooked_or_harmless() -> None:
    matter, hooked = calls_that_may_matter(), {name for name, _ in hooked_rows()}
    harmless = set(re.sub(r"#.*", "", read("tests/abi/harmless.txt")).split())
    # One is found by its name, one by a parameter, and one by a struct inside a struct.
    assert {"cuStreamBeginCaptureToCig", "cuMulticastBindAddr", "cuTexObjectCreate"} <= matter
    assert sorted(matter - hooked - harmless) == []
    assert sorted(harmless & hooked) == []
