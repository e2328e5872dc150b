"""A model as a list of tensors, and the parts that architectures share."""

import math
from dataclasses import dataclass, field
from enum import Enum, auto

from gguf import GGML_QUANT_SIZES
from gguf import GGMLQuantizationType as Type

# What each block adds to the residual stream. It is small so that the embedding, and hence the
# token, decides the routing in every layer; otherwise deep layers pick the same experts forever.
BLOCK_OUTPUT = 0.03
# The first so many token ids, taken in order, are routed as real text is.
STORY = 8192

Value = int | float | list[int]


class Fill(Enum):
    RANDOM = auto()
    CONSTANT = auto()
    EMBEDDING = auto()
    OUTPUT = auto()
    ROUTER_NORM = auto()
    # A matrix that passes the start of its input on, with noise from the whole.
    PASSING = auto()


@dataclass(frozen=True)
class Routing:
    """How a model's embeddings and norms make random routers behave as trained ones do.

    Over the tokens of the story, an embedding is the sum of a part that never changes, two that
    wander at different speeds, and noise. The numbers are their shares of the variance.
    """

    fixed: float
    slow: float
    fast: float
    # The time constants of the two that wander, in tokens.
    slow_tokens: float
    fast_tokens: float
    # The correlation between the inputs of two successive routers.
    likeness: float


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]  # in ggml's order: a row's length first
    type: Type
    fill: Fill
    deviation: float = 1.0  # or the value of a constant

    @property
    def blocks(self) -> int:
        return math.prod(self.shape) // GGML_QUANT_SIZES[self.type][0]

    @property
    def size(self) -> int:
        return self.blocks * GGML_QUANT_SIZES[self.type][1]


@dataclass
class Model:
    family: str
    architecture: str
    width: int
    routing: Routing | None = None  # without one, each token is routed on its own
    metadata: dict[str, Value] = field(default_factory=dict)
    tensors: list[Tensor] = field(default_factory=list)
    adapter: bool = False

    @property
    def size(self) -> int:
        return sum(tensor.size for tensor in self.tensors)

    def matrix(self, name: str, kind: Type, *shape: int, gain: float = 1.0) -> None:
        deviation = gain / math.sqrt(shape[0])
        self.tensors.append(Tensor(f"{name}.weight", shape, kind, Fill.RANDOM, deviation))

    def number(self, key: str) -> int:
        """A count from the metadata: the largest if each layer has its own, and 0 if absent."""
        value = self.metadata.get(key, 0)
        return max(value) if isinstance(value, list) else int(value)

    def constant(self, name: str, length: int, value: float) -> None:
        self.tensors.append(Tensor(name, (length,), Type.F32, Fill.CONSTANT, value))

    def norm(self, name: str, length: int, value: float = 1.0) -> None:
        self.constant(f"{name}.weight", length, value)

    def bias(self, name: str, *shape: int, deviation: float = 0.1) -> None:
        self.tensors.append(Tensor(f"{name}.bias", shape, Type.F32, Fill.RANDOM, deviation))


@dataclass(frozen=True)
class Heads:
    query: int
    kv: int
    size: int


@dataclass(frozen=True)
class Experts:
    count: int
    used: int
    length: int


def begin(model: Model, layers: int, heads: Heads, vocabulary: int) -> None:
    model.metadata |= {
        "block_count": layers,
        "context_length": 262144,
        "embedding_length": model.width,
        "vocab_size": vocabulary,
        "attention.head_count": heads.query,
        "attention.head_count_kv": heads.kv,
        "attention.key_length": heads.size,
        "attention.value_length": heads.size,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "rope.freq_base": 1e6,
    }
    shape = (model.width, vocabulary)
    model.tensors.append(Tensor("token_embd.weight", shape, Type.Q8_0, Fill.EMBEDDING))


def output(model: Model, kind: Type) -> None:
    model.norm("output_norm", model.width)
    shape = (model.width, model.number("vocab_size"))
    deviation = 1 / math.sqrt(model.width)
    model.tensors.append(Tensor("output.weight", shape, kind, Fill.OUTPUT, deviation))


def declare_experts(model: Model, experts: Experts) -> None:
    model.metadata |= {
        "expert_count": experts.count,
        "expert_used_count": experts.used,
        "expert_feed_forward_length": experts.length,
        "feed_forward_length": experts.length * experts.used,
    }


def attention(model: Model, layer: str, kind: Type, heads: Heads) -> None:
    inner = heads.query * heads.size
    model.norm(f"{layer}.attn_norm", model.width)
    model.matrix(f"{layer}.attn_q", kind, model.width, inner)
    model.matrix(f"{layer}.attn_k", kind, model.width, heads.kv * heads.size)
    model.matrix(f"{layer}.attn_v", kind, model.width, heads.kv * heads.size)
    model.matrix(f"{layer}.attn_output", kind, inner, model.width, gain=BLOCK_OUTPUT)


def _qwen_attention(model: Model, layer: str, kind: Type, heads: Heads) -> None:
    attention(model, layer, kind, heads)
    model.norm(f"{layer}.attn_q_norm", heads.size)
    model.norm(f"{layer}.attn_k_norm", heads.size)


# The types of the gate, up and down matrices.
Types = tuple[Type, Type, Type]


def feed_forward(model: Model, pattern: str, types: Types, length: int, *count: int) -> None:
    gate, up, down = types
    model.matrix(pattern.format("gate"), gate, model.width, length, *count)
    model.matrix(pattern.format("up"), up, model.width, length, *count)
    model.matrix(pattern.format("down"), down, length, model.width, *count, gain=BLOCK_OUTPUT)


def router_norm(model: Model, name: str) -> None:
    model.tensors.append(Tensor(f"{name}.weight", (model.width,), Type.F32, Fill.ROUTER_NORM))


def router(model: Model, layer: str, experts: Experts) -> None:
    model.matrix(f"{layer}.ffn_gate_inp", Type.F32, model.width, experts.count)


def routed_experts(model: Model, layer: str, types: Types, experts: Experts) -> None:
    router(model, layer, experts)
    feed_forward(model, layer + ".ffn_{}_exps", types, experts.length, experts.count)


def qwen3moe(
    model: Model, layers: list[Types], heads: Heads, experts: Experts, vocabulary: int
) -> Model:
    begin(model, len(layers), heads, vocabulary)
    output(model, Type.Q8_0)
    declare_experts(model, experts)
    for index, types in enumerate(layers):
        _qwen_attention(model, f"blk.{index}", types[0], heads)
        router_norm(model, f"blk.{index}.ffn_norm")
        routed_experts(model, f"blk.{index}", types, experts)
    return model


def qwen3(model: Model, layers: int, heads: Heads, length: int, vocabulary: int) -> Model:
    begin(model, layers, heads, vocabulary)
    output(model, Type.Q4_K)
    model.metadata["feed_forward_length"] = length
    for index in range(layers):
        _qwen_attention(model, f"blk.{index}", Type.Q4_K, heads)
        model.norm(f"blk.{index}.ffn_norm", model.width)
        feed_forward(model, f"blk.{index}.ffn_{{}}", (Type.Q4_K,) * 3, length)
    return model
