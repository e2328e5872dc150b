"""The models that the benchmark times."""

from gguf import GGMLQuantizationType as Type

from bench.shapes import Experts, Heads, Model, qwen3, qwen3moe

QWEN_VOCABULARY = 151936
# The logits are the largest scratch buffer, and must not crowd a small model's budget.
SMALL_VOCABULARY = 8192


def _moe(scale: float, skew: float) -> Model:
    layers = max(1, round(48 * scale))
    model = Model(f"moe-{layers}", "qwen3moe", 2048, skew)
    types = [(Type.Q8_0,) * 3] * layers
    return qwen3moe(model, types, Heads(32, 4, 128), Experts(128, 8, 768), QWEN_VOCABULARY)


def _dense(scale: float) -> Model:
    layers = max(1, round(64 * scale))
    model = Model(f"dense-{layers}", "qwen3", 5120)
    return qwen3(model, layers, Heads(64, 8, 128), 25600, QWEN_VOCABULARY)


def _for_cublas() -> Model:
    """ggml has no tiled kernel for IQ1_M, and leaves large products of F16 to cuBLAS too."""
    types = [(kind,) * 3 for kind in (Type.IQ1_M, Type.IQ1_M, Type.F16)]
    model = Model("for-cublas", "qwen3moe", 1024)
    return qwen3moe(model, types * 4, Heads(8, 2, 128), Experts(60, 6, 768), SMALL_VOCABULARY)


def catalogue(scale: float) -> dict[str, Model]:
    """Every model, by name. `scale` is the share of their layers that the large ones keep."""
    return {
        "moe-skewed": _moe(scale, skew=1.0),
        "moe-uniform": _moe(scale, skew=0.0),
        "moe-quarter": _moe(min(scale, 0.25), skew=1.0),
        "dense": _dense(scale),
        "dense-quarter": _dense(min(scale, 0.25)),
        "for-cublas": _for_cublas(),
    }
