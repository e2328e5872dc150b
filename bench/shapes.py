"""The benchmark's models as lists of tensors. Nothing here makes weights."""

import math
from dataclasses import dataclass, field
from enum import Enum, auto

from gguf import GGML_QUANT_SIZES
from gguf import GGMLQuantizationType as Type

# What each block adds to the residual stream. It is small so that the embedding, and hence the
# token, decides the routing in every layer; otherwise deep layers pick the same experts forever.
BLOCK_OUTPUT = 0.03
QWEN_VOCABULARY = 151936
# The logits are the largest scratch buffer, and must not crowd a small model's budget.
SMALL_VOCABULARY = 8192


class Fill(Enum):
    RANDOM = auto()
    ONES = auto()
    EMBEDDING = auto()
    ROUTER = auto()


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]  # in ggml's order: a row's length first
    type: Type
    fill: Fill
    deviation: float = 1.0

    @property
    def blocks(self) -> int:
        return math.prod(self.shape) // GGML_QUANT_SIZES[self.type][0]

    @property
    def size(self) -> int:
        return self.blocks * GGML_QUANT_SIZES[self.type][1]


@dataclass
class Model:
    # Models of one family differ in their routers alone.
    family: str
    architecture: str
    width: int
    # The spread of the experts' fixed biases, in units of the spread that the token causes.
    skew: float = 0.0
    metadata: dict[str, int | float] = field(default_factory=dict)
    tensors: list[Tensor] = field(default_factory=list)

    @property
    def size(self) -> int:
        return sum(tensor.size for tensor in self.tensors)

    def matrix(self, name: str, kind: Type, *shape: int, gain: float = 1.0) -> None:
        deviation = gain / math.sqrt(shape[0])
        self.tensors.append(Tensor(f"{name}.weight", shape, kind, Fill.RANDOM, deviation))

    def norm(self, name: str, length: int) -> None:
        self.tensors.append(Tensor(f"{name}.weight", (length,), Type.F32, Fill.ONES))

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


def _begin(model: Model, layers: int, heads: Heads, vocabulary: int, output: Type) -> None:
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
    model.norm("output_norm", model.width)
    model.matrix("output", output, *shape)


def _declare_experts(model: Model, experts: Experts) -> None:
    model.metadata |= {
        "expert_count": experts.count,
        "expert_used_count": experts.used,
        "expert_feed_forward_length": experts.length,
        "feed_forward_length": experts.length * experts.used,
    }


def _attention(model: Model, layer: str, kind: Type, heads: Heads) -> None:
    inner = heads.query * heads.size
    model.norm(f"{layer}.attn_norm", model.width)
    model.matrix(f"{layer}.attn_q", kind, model.width, inner)
    model.matrix(f"{layer}.attn_k", kind, model.width, heads.kv * heads.size)
    model.matrix(f"{layer}.attn_v", kind, model.width, heads.kv * heads.size)
    model.matrix(f"{layer}.attn_output", kind, inner, model.width, gain=BLOCK_OUTPUT)


def _qwen_attention(model: Model, layer: str, kind: Type, heads: Heads) -> None:
    _attention(model, layer, kind, heads)
    model.norm(f"{layer}.attn_q_norm", heads.size)
    model.norm(f"{layer}.attn_k_norm", heads.size)
    model.norm(f"{layer}.ffn_norm", model.width)


# The types of the gate, up and down matrices.
Types = tuple[Type, Type, Type]


def _feed_forward(model: Model, pattern: str, types: Types, length: int, *count: int) -> None:
    gate, up, down = types
    model.matrix(pattern.format("gate"), gate, model.width, length, *count)
    model.matrix(pattern.format("up"), up, model.width, length, *count)
    model.matrix(pattern.format("down"), down, length, model.width, *count, gain=BLOCK_OUTPUT)


def _experts(model: Model, layer: str, types: Types, experts: Experts) -> None:
    shape = (model.width, experts.count)
    model.tensors.append(Tensor(f"{layer}.ffn_gate_inp.weight", shape, Type.F32, Fill.ROUTER))
    _feed_forward(model, layer + ".ffn_{}_exps", types, experts.length, experts.count)


def qwen3moe(
    model: Model, layers: list[Types], heads: Heads, experts: Experts, vocabulary: int
) -> Model:
    _begin(model, len(layers), heads, vocabulary, Type.Q8_0)
    _declare_experts(model, experts)
    for index, types in enumerate(layers):
        _qwen_attention(model, f"blk.{index}", types[0], heads)
        _experts(model, f"blk.{index}", types, experts)
    return model


def qwen3(model: Model, layers: int, heads: Heads, length: int, vocabulary: int) -> Model:
    _begin(model, layers, heads, vocabulary, Type.Q4_K)
    model.metadata["feed_forward_length"] = length
    for index in range(layers):
        _qwen_attention(model, f"blk.{index}", Type.Q4_K, heads)
        _feed_forward(model, f"blk.{index}.ffn_{{}}", (Type.Q4_K,) * 3, length)
    return model


def _moe(scale: float, skew: float) -> Model:
    layers = max(1, round(48 * scale))
    model = Model(f"moe-{layers}", "qwen3moe", 2048, skew)
    types = [(Type.Q8_0,) * 3] * layers
    return qwen3moe(model, types, Heads(32, 4, 128), Experts(128, 8, 768), QWEN_VOCABULARY)


def _dense(scale: float) -> Model:
    layers = max(1, round(64 * scale))
    model = Model(f"dense-{layers}", "qwen3", 5120)
    return qwen3(model, layers, Heads(64, 8, 128), 25600, QWEN_VOCABULARY)


def _mixed() -> Model:
    types = [
        (Type.Q4_K, Type.Q4_K, Type.Q6_K),
        (Type.Q8_0, Type.Q8_0, Type.Q8_0),
        (Type.Q5_K, Type.Q5_K, Type.Q4_0),
        (Type.Q3_K, Type.Q3_K, Type.IQ4_NL),
        # ggml fuses gate and up only if their types agree.
        (Type.Q4_0, Type.Q5_0, Type.Q4_K),
    ]
    model = Model("mixed", "qwen3moe", 1024)
    return qwen3moe(model, types * 3, Heads(8, 2, 128), Experts(60, 6, 768), SMALL_VOCABULARY)


def _for_cublas() -> Model:
    """ggml has no tiled kernel for IQ1_M, and leaves large products of F16 to cuBLAS too."""
    types = [(kind,) * 3 for kind in (Type.IQ1_M, Type.IQ1_M, Type.F16)]
    model = Model("for-cublas", "qwen3moe", 1024)
    return qwen3moe(model, types * 4, Heads(8, 2, 128), Experts(60, 6, 768), SMALL_VOCABULARY)


def _latent_attention(model: Model, layer: str, heads: int) -> None:
    query_rank, kv_rank, size, rope = 768, 512, 256, 64
    model.metadata |= {
        "attention.q_lora_rank": query_rank,
        "attention.kv_lora_rank": kv_rank,
        "attention.key_length": kv_rank + rope,
        "attention.value_length": kv_rank,
        "attention.key_length_mla": size,
        "attention.value_length_mla": size,
        "rope.dimension_count": rope,
    }
    model.norm(f"{layer}.attn_norm", model.width)
    model.norm(f"{layer}.attn_q_a_norm", query_rank)
    model.norm(f"{layer}.attn_kv_a_norm", kv_rank)
    model.matrix(f"{layer}.attn_q_a", Type.Q4_K, model.width, query_rank)
    model.matrix(f"{layer}.attn_q_b", Type.Q4_K, query_rank, heads * size)
    model.matrix(f"{layer}.attn_kv_a_mqa", Type.Q8_0, model.width, kv_rank + rope)
    model.matrix(f"{layer}.attn_k_b", Type.Q8_0, size - rope, kv_rank, heads)
    model.matrix(f"{layer}.attn_v_b", Type.Q8_0, kv_rank, size, heads)
    model.matrix(f"{layer}.attn_output", Type.Q4_K, heads * size, model.width, gain=BLOCK_OUTPUT)


def _deepseek2() -> Model:
    # GLM-4.7-Flash has 20 heads, but build 7700 runs latent flash attention on the GPU only for
    # multiples of 16.
    layers, heads, experts = 13, 16, Experts(64, 4, 512)
    types = (Type.Q4_K, Type.Q4_K, Type.Q6_K)
    model = Model("deepseek2", "deepseek2", 2048)
    _begin(model, layers, Heads(heads, 1, 0), SMALL_VOCABULARY, Type.Q6_K)
    _declare_experts(model, experts)
    model.metadata |= {
        "leading_dense_block_count": 1,
        "expert_shared_count": 1,
        "expert_gating_func": 2,  # sigmoid
        "expert_weights_norm": True,
        "expert_weights_scale": 1.8,
    }
    for index in range(layers):
        layer = f"blk.{index}"
        _latent_attention(model, layer, heads)
        model.norm(f"{layer}.ffn_norm", model.width)
        if index == 0:
            _feed_forward(model, layer + ".ffn_{}", types, experts.length * experts.used)
        else:
            _experts(model, layer, types, experts)
            model.bias(f"{layer}.exp_probs_b", experts.count, deviation=0.02)
            _feed_forward(model, layer + ".ffn_{}_shexp", types, experts.length)
    return model


def _gpt_oss() -> Model:
    # Rows of 2880 end inside ggml's tiles, so its kernels read past the end of each expert.
    layers, heads, experts = 9, Heads(16, 2, 64), Experts(16, 2, 2880)
    model = Model("gpt-oss", "gpt-oss", 2880)
    _begin(model, layers, heads, SMALL_VOCABULARY, Type.Q8_0)
    _declare_experts(model, experts)
    model.metadata["attention.sliding_window"] = 128
    for index in range(layers):
        layer = f"blk.{index}"
        _attention(model, layer, Type.Q8_0, heads)
        model.matrix(f"{layer}.attn_sinks", Type.F32, heads.query)
        model.bias(f"{layer}.attn_q", heads.query * heads.size)
        model.bias(f"{layer}.attn_k", heads.kv * heads.size)
        model.bias(f"{layer}.attn_v", heads.kv * heads.size)
        model.bias(f"{layer}.attn_output", model.width, deviation=BLOCK_OUTPUT)
        model.norm(f"{layer}.post_attention_norm", model.width)
        _experts(model, layer, (Type.MXFP4,) * 3, experts)
        model.bias(f"{layer}.ffn_gate_inp", experts.count)
        model.bias(f"{layer}.ffn_gate_exps", experts.length, experts.count)
        model.bias(f"{layer}.ffn_up_exps", experts.length, experts.count)
        model.bias(f"{layer}.ffn_down_exps", model.width, experts.count, deviation=BLOCK_OUTPUT)
    return model


def catalogue(scale: float) -> dict[str, Model]:
    """Every model, by name. `scale` is the share of their layers that the large ones keep."""
    return {
        "moe-skewed": _moe(scale, skew=1.0),
        "moe-uniform": _moe(scale, skew=0.0),
        "moe-quarter": _moe(min(scale, 0.25), skew=1.0),
        "dense": _dense(scale),
        "dense-quarter": _dense(min(scale, 0.25)),
        "deepseek2": _deepseek2(),
        "gpt-oss": _gpt_oss(),
        "mixed": _mixed(),
        "for-cublas": _for_cublas(),
    }
