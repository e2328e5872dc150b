"""The architectures besides Qwen3's, with the tensors and keys that llama.cpp loads for each."""

import math
from collections.abc import Sequence

from gguf import GGMLQuantizationType as Type

from bench import shapes
from bench.shapes import BLOCK_OUTPUT, Experts, Fill, Heads, Model, Tensor, Types

# The recurrent layers of Qwen3.5 and later: a gated delta net behind a short convolution.
STATE_SIZE = 128
KEY_HEADS = 16
CONVOLUTION = 4
# Qwen4's residual is several streams, which each block mixes through a product of low rank.
STREAMS = 4
MIXING_RANK = 320
# Its attention reads the best-scoring pools of this many cells.
POOL = 4
INDEX_SIZE = 128


def _declare_hybrid(model: Model, recurrent: list[int], value_heads: int) -> None:
    model.metadata |= {
        "attention.recurrent_layers": recurrent,
        "rope.dimension_count": 64,
        "rope.dimension_sections": [11, 11, 10, 0],
        "ssm.conv_kernel": CONVOLUTION,
        "ssm.group_count": KEY_HEADS,
        "ssm.inner_size": value_heads * STATE_SIZE,
        "ssm.state_size": STATE_SIZE,
        "ssm.time_step_rank": value_heads,
    }


def _declare_shared(model: Model, experts: Experts) -> None:
    shapes.declare_experts(model, experts)
    model.metadata["expert_shared_feed_forward_length"] = experts.length


def _delta_net(model: Model, layer: str, kind: Type) -> None:
    heads, inner = model.number("ssm.time_step_rank"), model.number("ssm.inner_size")
    channels = 2 * KEY_HEADS * STATE_SIZE + inner
    model.matrix(f"{layer}.attn_qkv", kind, model.width, channels)
    model.matrix(f"{layer}.attn_gate", kind, model.width, inner)
    model.matrix(f"{layer}.ssm_conv1d", Type.F32, CONVOLUTION, channels)
    model.bias(f"{layer}.ssm_dt", heads)
    # It is the rate at which the state decays, so a positive one would overflow.
    model.constant(f"{layer}.ssm_a", heads, -0.1)
    model.matrix(f"{layer}.ssm_beta", kind, model.width, heads)
    model.matrix(f"{layer}.ssm_alpha", kind, model.width, heads)
    model.norm(f"{layer}.ssm_norm", STATE_SIZE)
    model.matrix(f"{layer}.ssm_out", kind, inner, model.width, gain=BLOCK_OUTPUT)


def _gated_attention(model: Model, layer: str, kind: Type, heads: Heads) -> None:
    inner = heads.query * heads.size
    model.matrix(f"{layer}.attn_q", kind, model.width, 2 * inner)
    model.matrix(f"{layer}.attn_k", kind, model.width, heads.kv * heads.size)
    model.matrix(f"{layer}.attn_v", kind, model.width, heads.kv * heads.size)
    model.matrix(f"{layer}.attn_output", kind, inner, model.width, gain=BLOCK_OUTPUT)
    model.norm(f"{layer}.attn_q_norm", heads.size)
    model.norm(f"{layer}.attn_k_norm", heads.size)


def _shared_expert(model: Model, layer: str, experts: Experts) -> None:
    model.matrix(f"{layer}.ffn_gate_inp_shexp", Type.F32, model.width)
    shapes.feed_forward(model, layer + ".ffn_{}_shexp", (Type.Q8_0,) * 3, experts.length)


def three_in_four(layers: int) -> list[int]:
    """Which layers of a hybrid model are recurrent."""
    return [int(index % 4 != 3) for index in range(layers)]


def qwen35moe(model: Model, layers: int, experts: Experts, vocabulary: int) -> Model:
    heads, recurrent = Heads(16, 2, 256), three_in_four(layers)
    shapes.begin(model, layers, heads, vocabulary)
    shapes.output(model, Type.Q8_0)
    _declare_shared(model, experts)
    _declare_hybrid(model, recurrent, 32)
    for index in range(layers):
        layer = f"blk.{index}"
        model.norm(f"{layer}.attn_norm", model.width)
        if recurrent[index]:
            _delta_net(model, layer, Type.Q8_0)
        else:
            _gated_attention(model, layer, Type.Q8_0, heads)
        shapes.router_norm(model, f"{layer}.post_attention_norm")
        shapes.routed_experts(model, layer, (Type.Q4_K,) * 3, experts)
        _shared_expert(model, layer, experts)
    return model


def _next_token_block(model: Model, layer: str) -> None:
    """What makes a layer one of MTP. It passes the embedding on, so its drafts follow the story."""
    shape = (2 * model.width, model.width)
    noise = BLOCK_OUTPUT / math.sqrt(shape[0])
    name = f"{layer}.nextn.eh_proj.weight"
    model.tensors.append(Tensor(name, shape, Type.Q8_0, Fill.PASSING, noise))
    for norm in "enorm", "hnorm", "shared_head_norm":
        model.norm(f"{layer}.nextn.{norm}", model.width)


def qwen35(
    model: Model,
    layers: int,
    heads: Heads,
    value_heads: int,
    length: int,
    vocabulary: int,
    mtp: bool = False,
) -> Model:
    """With `mtp`, one more layer follows, which only drafts."""
    recurrent = three_in_four(layers) + [0] * mtp
    shapes.begin(model, len(recurrent), heads, vocabulary)
    # A story's rows have to be quantised, and the gguf package cannot make Q4_K.
    shapes.output(model, Type.Q8_0 if model.routing else Type.Q4_K)
    _declare_hybrid(model, recurrent, value_heads)
    model.metadata["feed_forward_length"] = length
    for index, is_recurrent in enumerate(recurrent):
        layer = f"blk.{index}"
        model.norm(f"{layer}.attn_norm", model.width)
        if is_recurrent:
            _delta_net(model, layer, Type.Q4_K)
        else:
            _gated_attention(model, layer, Type.Q4_K, heads)
        model.norm(f"{layer}.post_attention_norm", model.width)
        shapes.feed_forward(model, layer + ".ffn_{}", (Type.Q4_K,) * 3, length)
    if mtp:
        model.metadata["nextn_predict_layers"] = 1
        _next_token_block(model, f"blk.{layers}")
    return model


def _mixer(model: Model, name: str, injects: bool = True) -> None:
    wide = STREAMS * model.width
    model.norm(f"{name}_norm", wide)
    model.matrix(f"{name}_down", Type.Q8_0, wide, MIXING_RANK)
    model.matrix(f"{name}_up", Type.Q8_0, MIXING_RANK, wide)
    if injects:
        model.matrix(f"{name}_inject", Type.Q8_0, wide, STREAMS)


def _indexer(model: Model, layer: str, kind: Type) -> None:
    heads = model.number("attention.indexer.head_count")
    model.matrix(f"{layer}.indexer.q_proj", kind, model.width, heads * INDEX_SIZE)
    model.matrix(f"{layer}.indexer.k_proj", kind, model.width, INDEX_SIZE)
    model.norm(f"{layer}.indexer.q_norm", INDEX_SIZE)
    model.norm(f"{layer}.indexer.k_norm", INDEX_SIZE)


def qwen4exp(
    model: Model,
    recurrent: list[int],
    types: Types,
    experts: Experts,
    vocabulary: int,
    index_heads: int = 4,
    attended: int = 2048,
) -> Model:
    """Without the table of n-grams, which stays on the CPU."""
    heads = Heads(24, 2, 256)
    shapes.begin(model, len(recurrent), heads, vocabulary)
    _declare_shared(model, experts)
    _declare_hybrid(model, recurrent, 48)
    model.metadata |= {
        "attention.compress_ratios": [0 if flag else POOL for flag in recurrent],
        "attention.indexer.head_count": index_heads,
        "attention.indexer.key_length": INDEX_SIZE,
        "attention.indexer.top_k": attended,
        "hyper_connection.count": STREAMS,
        "hyper_connection.low_rank": MIXING_RANK,
    }
    _mixer(model, "output_hc", injects=False)
    model.matrix("output", Type.Q8_0, model.width, vocabulary)
    for index, is_recurrent in enumerate(recurrent):
        layer = f"blk.{index}"
        _mixer(model, f"{layer}.hc_attn")
        if is_recurrent:
            _delta_net(model, layer, types[0])
        else:
            _gated_attention(model, layer, types[0], heads)
            _indexer(model, layer, types[0])
        _mixer(model, f"{layer}.hc_ffn")
        shapes.routed_experts(model, layer, types, experts)
        _shared_expert(model, layer, experts)
    return model


def _gemma_attention(model: Model, layer: str, heads: Heads, sliding: bool) -> None:
    inner = heads.query * heads.size
    model.norm(f"{layer}.attn_norm", model.width)
    model.matrix(f"{layer}.attn_q", Type.Q4_K, model.width, inner)
    model.matrix(f"{layer}.attn_k", Type.Q4_K, model.width, heads.kv * heads.size)
    # A global layer's keys are its values too.
    if sliding:
        model.matrix(f"{layer}.attn_v", Type.Q6_K, model.width, heads.kv * heads.size)
    model.matrix(f"{layer}.attn_output", Type.Q4_K, inner, model.width)
    # Gemma leaves the scaling of scores to these weights.
    model.norm(f"{layer}.attn_q_norm", heads.size, 1 / math.sqrt(heads.size))
    model.norm(f"{layer}.attn_k_norm", heads.size)
    model.norm(f"{layer}.post_attention_norm", model.width)


def _gemma_experts(model: Model, layer: str, experts: Experts) -> None:
    types = (Type.Q4_K, Type.Q4_K, Type.Q8_0)
    for name in "ffn_norm", "pre_ffw_norm_2", "post_ffw_norm", "post_ffw_norm_1", "post_ffw_norm_2":
        model.norm(f"{layer}.{name}", model.width)
    shapes.feed_forward(model, layer + ".ffn_{}", types, model.number("feed_forward_length"))
    shapes.router(model, layer, experts)
    model.constant(f"{layer}.ffn_gate_inp.scale", model.width, math.sqrt(model.width))
    fused = (model.width, 2 * experts.length, experts.count)
    model.matrix(f"{layer}.ffn_gate_up_exps", types[0], *fused)
    model.matrix(f"{layer}.ffn_down_exps", types[2], experts.length, model.width, experts.count)
    scales = Tensor(f"{layer}.ffn_down_exps.scale", (experts.count,), Type.F32, Fill.RANDOM)
    model.tensors.append(scales)


def gemma4(model: Model, sliding: list[int], experts: Experts, vocabulary: int) -> Model:
    """Its output matrix is the embedding."""
    local, whole = Heads(16, 8, 256), Heads(16, 2, 512)
    shapes.begin(model, len(sliding), whole, vocabulary)
    shapes.declare_experts(model, experts)
    model.metadata |= {
        "attention.head_count_kv": [(local if flag else whole).kv for flag in sliding],
        "attention.key_length_swa": local.size,
        "attention.value_length_swa": local.size,
        "attention.sliding_window": 1024,
        "attention.sliding_window_pattern": sliding,
        "embedding_length_per_layer_input": 0,
        "feed_forward_length": 3 * experts.length,
        "final_logit_softcapping": 30.0,
        "rope.dimension_count_swa": local.size,
    }
    model.norm("output_norm", model.width, 1 / math.sqrt(model.width))
    model.norm("rope_freqs", whole.size // 2)
    for index, flag in enumerate(sliding):
        _gemma_attention(model, f"blk.{index}", local if flag else whole, bool(flag))
        _gemma_experts(model, f"blk.{index}", experts)
        model.norm(f"blk.{index}.layer_output_scale", 1)
    return model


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


def deepseek2(model: Model, layers: int, experts: Experts, vocabulary: int) -> Model:
    # GLM-4.7-Flash has 20 heads, but build 7700 runs latent flash attention on the GPU only for
    # multiples of 16.
    heads, types = 16, (Type.Q4_K, Type.Q4_K, Type.Q6_K)
    shapes.begin(model, layers, Heads(heads, 1, 0), vocabulary)
    shapes.output(model, Type.Q6_K)
    shapes.declare_experts(model, experts)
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
            shapes.feed_forward(model, layer + ".ffn_{}", types, experts.length * experts.used)
        else:
            shapes.routed_experts(model, layer, types, experts)
            model.bias(f"{layer}.exp_probs_b", experts.count, deviation=0.02)
            shapes.feed_forward(model, layer + ".ffn_{}_shexp", types, experts.length)
    return model


def gpt_oss(model: Model, layers: int, heads: Heads, experts: Experts, vocabulary: int) -> Model:
    shapes.begin(model, layers, heads, vocabulary)
    shapes.output(model, Type.Q8_0)
    shapes.declare_experts(model, experts)
    model.metadata["attention.sliding_window"] = 128
    for index in range(layers):
        layer = f"blk.{index}"
        shapes.attention(model, layer, Type.Q8_0, heads)
        model.matrix(f"{layer}.attn_sinks", Type.F32, heads.query)
        model.bias(f"{layer}.attn_q", heads.query * heads.size)
        model.bias(f"{layer}.attn_k", heads.kv * heads.size)
        model.bias(f"{layer}.attn_v", heads.kv * heads.size)
        model.bias(f"{layer}.attn_output", model.width, deviation=BLOCK_OUTPUT)
        model.norm(f"{layer}.post_attention_norm", model.width)
        shapes.routed_experts(model, layer, (Type.MXFP4,) * 3, experts)
        model.bias(f"{layer}.ffn_gate_inp", experts.count)
        model.bias(f"{layer}.ffn_gate_exps", experts.length, experts.count)
        model.bias(f"{layer}.ffn_up_exps", experts.length, experts.count)
        model.bias(f"{layer}.ffn_down_exps", model.width, experts.count, deviation=BLOCK_OUTPUT)
    return model


def lora(base: Model, kind: Type, rank: int, matrices: Sequence[str]) -> Model:
    """An adapter for the named matrices of each layer."""
    adapter = Model(f"{base.family}-lora", base.architecture, base.width, adapter=True)
    for tensor in base.tensors:
        if tensor.name.split(".")[-2] not in matrices:
            continue
        columns, rows, *experts = tensor.shape
        # The product of the two is then as large as the matrix that it is added to.
        factors = {
            "a": ((columns, rank, *experts), tensor.deviation),
            "b": ((rank, rows, *experts), 1 / math.sqrt(rank)),
        }
        for letter, (shape, deviation) in factors.items():
            name = f"{tensor.name}.lora_{letter}"
            adapter.tensors.append(Tensor(name, shape, kind, Fill.RANDOM, deviation))
    return adapter
