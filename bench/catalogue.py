"""The models that the benchmark times."""

from gguf import GGMLQuantizationType as Type

from bench.architectures import qwen35, qwen35moe
from bench.shapes import Experts, Heads, Model, Routing, qwen3, qwen3moe

QWEN_VOCABULARY = 151936
HYBRID_VOCABULARY = 248320
# The logits are the largest scratch buffer, and must not crowd a small model's budget.
SMALL_VOCABULARY = 8192

# These are fitted to the published figures that bench/recency.py shows beside what it measures.
QWEN3_ROUTING = Routing(0.2, 0.48, 0.18, slow_tokens=80, fast_tokens=2.5, likeness=0.9925)
HYBRID_ROUTING = Routing(0.04, 0.51, 0.34, slow_tokens=120, fast_tokens=2.5, likeness=0.982)


def _moe(scale: float) -> Model:
    layers = max(1, round(48 * scale))
    model = Model(f"moe-{layers}", "qwen3moe", 2048, QWEN3_ROUTING)
    types = [(Type.Q8_0,) * 3] * layers
    return qwen3moe(model, types, Heads(32, 4, 128), Experts(128, 8, 768), QWEN_VOCABULARY)


def _hybrid(scale: float) -> Model:
    # Only every fourth layer has attention.
    layers = max(4, round(40 * scale))
    model = Model(f"hybrid-{layers}", "qwen35moe", 2048, HYBRID_ROUTING)
    return qwen35moe(model, layers, Experts(256, 8, 512), HYBRID_VOCABULARY)


def _dense(scale: float) -> Model:
    layers = max(1, round(64 * scale))
    model = Model(f"dense-{layers}", "qwen3", 5120)
    return qwen3(model, layers, Heads(64, 8, 128), 25600, QWEN_VOCABULARY)


def _dense_hybrid(scale: float) -> Model:
    layers = max(4, round(64 * scale))
    model = Model(f"dense-hybrid-{layers}", "qwen35", 5120)
    return qwen35(model, layers, Heads(24, 4, 256), 48, 17408, HYBRID_VOCABULARY)


def _for_cublas() -> Model:
    """ggml has no tiled kernel for IQ1_M, and leaves large products of F16 to cuBLAS too."""
    types = [(kind,) * 3 for kind in (Type.IQ1_M, Type.IQ1_M, Type.F16)]
    model = Model("for-cublas", "qwen3moe", 1024)
    return qwen3moe(model, types * 4, Heads(8, 2, 128), Experts(60, 6, 768), SMALL_VOCABULARY)


def catalogue(scale: float) -> dict[str, Model]:
    """Every model, by name. `scale` is the share of their layers that the large ones keep."""
    return {
        "moe": _moe(scale),
        "moe-quarter": _moe(min(scale, 0.25)),
        "hybrid": _hybrid(scale),
        "dense": _dense(scale),
        "dense-quarter": _dense(min(scale, 0.25)),
        "dense-hybrid": _dense_hybrid(scale),
        "for-cublas": _for_cublas(),
    }
