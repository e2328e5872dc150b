"""A few layers of each architecture, in the shapes of models that people run."""

from gguf import GGMLQuantizationType as Type

from bench import architectures, shapes
from bench.catalogue import HYBRID_ROUTING, QWEN3_ROUTING, SMALL_VOCABULARY
from bench.shapes import Experts, Heads, Model, Types

Q4, Q5, Q6, Q8 = Type.Q4_K, Type.Q5_K, Type.Q6_K, Type.Q8_0
ATTENTION = ("attn_q", "attn_k", "attn_v", "attn_output")


def _qwen3moe(family: str, layers: list[Types], experts: Experts) -> Model:
    model = Model(family, "qwen3moe", 2048)
    return shapes.qwen3moe(model, layers, Heads(32, 4, 128), experts, SMALL_VOCABULARY)


# Qwen3-32B.
DENSE = shapes.qwen3(Model("qwen3", "qwen3", 5120), 6, Heads(64, 8, 128), 25600, SMALL_VOCABULARY)
DENSE_LORA = architectures.lora(DENSE, Type.F16, 16, (*ATTENTION, "ffn_gate", "ffn_down"))

# Qwen3-30B-A3B.
MOE = _qwen3moe("qwen3moe", [(Q8, Q8, Q8)] * 4, Experts(128, 8, 768))
MOE_LORA = architectures.lora(MOE, Q8, 32, (*ATTENTION, "ffn_up_exps", "ffn_down_exps"))
MIXED = _qwen3moe(
    "mixed",
    [
        (Q5, Q5, Q6),
        (Type.IQ4_XS, Type.IQ4_XS, Q5),
        (Type.IQ3_S, Type.IQ3_S, Type.IQ4_XS),
        # ggml fuses gate and up only if their types agree.
        (Q5, Type.IQ4_XS, Type.IQ3_S),
        (Q4, Q4, Q6),
        (Q5, Q5, Q6),
    ],
    Experts(128, 8, 768),
)
# A third of that model's layers, so that a token takes long enough to be timed.
TIMED = shapes.qwen3moe(
    Model("timed", "qwen3moe", 2048, QWEN3_ROUTING),
    [(Q4, Q4, Q4)] * 16,
    Heads(32, 4, 128),
    Experts(128, 8, 768),
    SMALL_VOCABULARY,
)

# Qwen3.6-35B-A3B.
HYBRID = architectures.qwen35moe(
    Model("qwen35moe", "qwen35moe", 2048), 4, Experts(256, 8, 512), SMALL_VOCABULARY
)


def _qwen35(family: str, mtp: bool) -> Model:
    model = Model(family, "qwen35", 5120, HYBRID_ROUTING)
    return architectures.qwen35(model, 8, Heads(24, 4, 256), 48, 17408, SMALL_VOCABULARY, mtp)


# Qwen3.5-27B, and Qwen3.5-0.8B with one head of keys to draft for it. All tell the story, so that
# drafts can be right.
DENSE_HYBRID = _qwen35("qwen35", mtp=False)
WITH_MTP = _qwen35("qwen35-mtp", mtp=True)
DRAFT = architectures.qwen35(
    Model("qwen35-draft", "qwen35", 1024, HYBRID_ROUTING),
    4,
    Heads(8, 1, 256),
    16,
    3584,
    SMALL_VOCABULARY,
)

# Qwen3.8-Flash-Next. Its down matrices have rows of 640, which no K type divides.
QWEN4 = architectures.qwen4exp(
    Model("qwen4exp", "qwen4exp", 2560),
    architectures.three_in_four(4),
    (Q4, Q4, Type.MXFP4),
    Experts(512, 10, 640),
    SMALL_VOCABULARY,
)

# Gemma 4 26B-A4B.
GEMMA4 = architectures.gemma4(
    Model("gemma4", "gemma4", 2816), [1, 1, 1, 1, 1, 0], Experts(128, 8, 704), SMALL_VOCABULARY
)

# gpt-oss-20b. Rows of 2880 end inside ggml's tiles, so its kernels read past each expert's end.
GPT_OSS = architectures.gpt_oss(
    Model("gpt-oss", "gpt-oss", 2880), 4, Heads(64, 8, 64), Experts(32, 4, 2880), SMALL_VOCABULARY
)

# GLM-4.7-Flash.
DEEPSEEK2 = architectures.deepseek2(
    Model("deepseek2", "deepseek2", 2048), 5, Experts(64, 4, 1536), SMALL_VOCABULARY
)

# These two have many layers and few experts, so that a short context outgrows their budget.
DEEP = _qwen3moe("deep", [(Q4, Q4, Q4)] * 32, Experts(16, 4, 768))
# ggml reads cells through a list only if they are many times those attended. With the real four
# heads a sixteenth of the pools score zero, and a tie need not be broken alike in two runs.
SPARSE = architectures.qwen4exp(
    Model("sparse", "qwen4exp", 2560),
    [1] + [0] * 27,
    (Q4, Q4, Q8),
    Experts(16, 4, 640),
    SMALL_VOCABULARY,
    index_heads=32,
    attended=512,
)
