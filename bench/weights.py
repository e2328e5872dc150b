"""The sizes of what a model puts on the GPU."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from gguf import GGUFReader

from bench import BenchError
from bench.shapes import Model


@dataclass(frozen=True)
class Weights:
    gpu: int  # bytes on the GPU when every layer is there
    layers: tuple[int, ...]
    experts: tuple[int, ...]  # the routed experts' part of each layer
    largest_expert_tensor: int
    used_share: float  # of the experts, by one token
    kv_token: int = 0  # bytes of an f16 KV cache for each token

    @property
    def is_moe(self) -> bool:
        return any(self.experts)


def _weights(sizes: Mapping[str, int], number: Callable[[str], int]) -> Weights:
    experts = {name: size for name, size in sizes.items() if "_exps." in name}

    def by_layer(tensors: Mapping[str, int]) -> tuple[int, ...]:
        return tuple(
            sum(size for name, size in tensors.items() if name.startswith(f"blk.{index}."))
            for index in range(number("block_count"))
        )

    # The embedding stays on the CPU, but the GPU gets a copy if it is also the output matrix.
    on_cpu = sizes.get("token_embd.weight", 0) if "output.weight" in sizes else 0
    head = number("attention.key_length") + number("attention.value_length")
    attending = sum(name.endswith((".attn_k.weight", ".attn_kv_a_mqa.weight")) for name in sizes)
    return Weights(
        gpu=sum(sizes.values()) - on_cpu,
        layers=by_layer(sizes),
        experts=by_layer(experts),
        largest_expert_tensor=max(experts.values(), default=0),
        used_share=number("expert_used_count") / max(1, number("expert_count")),
        kv_token=2 * head * number("attention.head_count_kv") * attending,
    )


def weights_of(model: Model) -> Weights:
    sizes = {tensor.name: tensor.size for tensor in model.tensors}
    return _weights(sizes, model.number)


def read_weights(path: Path) -> Weights:
    def number(key: str) -> int:
        found = reader.get_field(f"{architecture}.{key}")
        return int(found.contents()) if found else 0

    try:
        reader = GGUFReader(path)
        architecture = reader.fields["general.architecture"].contents()
        return _weights({tensor.name: int(tensor.n_bytes) for tensor in reader.tensors}, number)
    except (ValueError, LookupError, TypeError) as error:
        raise BenchError(f"{path} is not a GGUF model: {error}") from error
