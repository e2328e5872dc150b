"""A llama.cpp installation: where its parts are, and what it was built for."""

import re
from functools import cached_property
from pathlib import Path

from bench import BenchError
from bench.child import Command, Spawner, fields

# Not SSE3, which every x86-64 build reports and ggml's quantised kernels do not use.
VECTOR_FEATURES = ("AVX512", "AVX2", "SVE", "NEON", "VSX", "VXE", "RISCV_V", "LASX")


def find_programs(directory: Path) -> Path:
    """The directory of llama-bench, in an install prefix or a source tree."""
    for programs in (directory / "bin", directory / "build/bin"):
        if (programs / "llama-bench").is_file():
            return programs.absolute()
    raise BenchError(
        f"{directory} is not a llama.cpp directory: it has no llama-bench in bin or build/bin"
    )


def vector_features(system_info: str) -> list[str]:
    enabled = re.findall(r"(\w+) = 1\b", system_info.partition("CPU : ")[2])
    return [feature for feature in VECTOR_FEATURES if feature in enabled]


class Llama:
    def __init__(self, programs: Path, logits: Path, spawner: Spawner) -> None:
        self.programs = programs
        self.logits = logits
        facts = fields(spawner.run(Command("the llama.cpp query", [logits, programs])))
        if facts["gpu"] != "1" or "CUDA" not in facts["features"]:
            raise BenchError(f"the llama.cpp in {programs} finds no CUDA device")
        self.vector_features = vector_features(facts["features"])
        self.has_expert_cache = "expert_cache" in facts

    def libraries(self) -> list[Path]:
        places = (self.programs, self.programs.parent / "lib", self.programs.parent / "lib64")
        patterns = ("libllama*", "libggml*")
        found = (path for place in places for name in patterns for path in place.glob(name))
        return sorted(path for path in found if path.exists())

    @cached_property
    def has_drafting(self) -> bool:
        """The flags of speculation had other names before MTP came."""
        common = [path for path in self.libraries() if path.name.startswith("libllama-common.")]
        files = {path.resolve() for path in (*common, self.programs / "llama-server")}
        return any(path.exists() and b"draft-mtp" in path.read_bytes() for path in files)

    def knows(self, architecture: str) -> bool:
        """The library has no call that lists them, but it holds each one's name."""
        name = architecture.encode() + b"\0"
        files = {path.resolve() for path in self.libraries() if path.name.startswith("libllama.")}
        return any(name in path.read_bytes() for path in files)

    def require_vector_cpu(self) -> None:
        if not self.vector_features:
            raise BenchError(
                f"the CPU backend of the llama.cpp in {self.programs} has no vector instructions "
                "(AVX2, NEON or the like), so its offload would be no fair comparison"
            )
