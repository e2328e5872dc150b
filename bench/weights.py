"""The sizes of what a GGUF file puts on the GPU."""

from dataclasses import dataclass
from pathlib import Path

from gguf import GGUFReader

from bench import BenchError


@dataclass(frozen=True)
class Weights:
    gpu: int  # bytes on the GPU when every layer is there
    layers: tuple[int, ...]
    experts: tuple[int, ...]  # the routed experts' part of each layer
    largest_expert_tensor: int
    used_share: float  # of the experts, by one token

    @property
    def is_moe(self) -> bool:
        return any(self.experts)


def _number(reader: GGUFReader, key: str) -> int:
    architecture = reader.fields["general.architecture"].contents()
    found = reader.get_field(f"{architecture}.{key}")
    return int(found.contents()) if found else 0


def read_weights(path: Path) -> Weights:
    try:
        reader = GGUFReader(path)
        count = _number(reader, "block_count")
    except (ValueError, KeyError, IndexError) as error:
        raise BenchError(f"{path} is not a GGUF model: {error}") from error
    sizes = {tensor.name: int(tensor.n_bytes) for tensor in reader.tensors}
    experts = {name: size for name, size in sizes.items() if "_exps." in name}

    def by_layer(tensors: dict[str, int]) -> tuple[int, ...]:
        return tuple(
            sum(size for name, size in tensors.items() if name.startswith(f"blk.{index}."))
            for index in range(count)
        )

    # The embedding stays on the CPU, but the GPU gets a copy if it is also the output matrix.
    on_cpu = sizes.get("token_embd.weight", 0) if "output.weight" in sizes else 0
    return Weights(
        gpu=sum(sizes.values()) - on_cpu,
        layers=by_layer(sizes),
        experts=by_layer(experts),
        largest_expert_tensor=max(experts.values(), default=0),
        used_share=_number(reader, "expert_used_count") / max(1, _number(reader, "expert_count")),
    )
