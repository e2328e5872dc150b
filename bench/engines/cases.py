"""The table of cases."""

from dataclasses import dataclass
from enum import Enum, auto

from bench.engines import models
from bench.shapes import Model
from bench.units import MIB
from bench.weights import weights_of

# A buffer for weights may take a quarter of the budget. With these multiples of the largest
# tensor, GreenBoost has as many buffers as on a real card: two for experts, three for matrices.
EXPERT_BUDGET = 8.25
MATRIX_BUDGET = 12.5
LONG_CONTEXT = 12288
# For the scratch, KV cache and recurrent states that drafting adds.
DRAFTING_SCRATCH = 256 * MIB


class Program(Enum):
    LOGITS = auto()
    SERVER = auto()
    OLLAMA = auto()


@dataclass(frozen=True)
class Case:
    name: str
    summary: str
    model: Model
    program: Program = Program.LOGITS
    adapter: Model | None = None
    # A server drafts with this model, or else with its own model's layer of MTP, if there is one.
    draft: Model | None = None
    kv_type: str = "f16"
    # If it is set, the context is filled until its KV cache alone is larger than this budget.
    kv_budget: int = 0
    # In place of the least that gives GreenBoost all its buffers.
    vram: int = 0
    # RAM is then too small. Without a directory, the weights must stay in the model's own file.
    disk: bool = False
    directory: bool = False
    unmapped: bool = False
    verify: bool = False
    # Batched products read their weights in place, and so do norms if even they have spilled.
    reads_in_place: bool = False

    @property
    def drafting_bytes(self) -> int:
        """The weights that draft, or 0 if none do."""
        if self.draft:
            return weights_of(self.draft).gpu
        return weights_of(self.model).layers[-1] * self.model.number("nextn_predict_layers")

    @property
    def budget(self) -> int:
        largest = max(tensor.size for tensor in self.model.tensors if "blk." in tensor.name)
        factor = EXPERT_BUDGET if weights_of(self.model).is_moe else MATRIX_BUDGET
        drafting = self.drafting_bytes + DRAFTING_SCRATCH if self.drafting_bytes else 0
        return self.kv_budget or self.vram or int(largest * factor + drafting) // MIB * MIB

    @property
    def graphs(self) -> tuple[bool, ...]:
        """With which the model is run under GreenBoost. A server has its default alone."""
        return (True, False) if self.program == Program.LOGITS else (True,)

    @property
    def files(self) -> list[Model]:
        return [model for model in (self.model, self.adapter, self.draft) if model]


_DEEP_BUDGET = 384 * MIB
# Below that model's KV cache, and so too small for its scratch and all its norms.
_SPARSE_BUDGET = 512 * MIB

# The slowest are first, so that the quick ones run beside them.
CASES = (
    Case(
        "sparse",
        "sparse attention, with the KV cache spilled",
        models.SPARSE,
        kv_budget=_SPARSE_BUDGET,
        reads_in_place=True,
    ),
    Case(
        "server-sparse",
        "the same in llama-server's four slots",
        models.SPARSE,
        Program.SERVER,
        kv_budget=_SPARSE_BUDGET,
        reads_in_place=True,
    ),
    Case(
        "server",
        "llama-server's unified cache, spilled, with four uneven slots",
        models.DEEP,
        Program.SERVER,
        kv_budget=_DEEP_BUDGET,
    ),
    Case(
        "server-draft",
        "llama-server speculates with a draft model",
        models.DENSE_HYBRID,
        Program.SERVER,
        draft=models.DRAFT,
    ),
    Case("server-mtp", "the same with the model's layer of MTP", models.WITH_MTP, Program.SERVER),
    Case("kv-f16", "a spilled KV cache", models.DEEP, kv_budget=_DEEP_BUDGET),
    Case("kv-q8", "the same in Q8_0", models.DEEP, kv_type="q8_0", kv_budget=_DEEP_BUDGET),
    Case("ollama", "qwen3moe under ollama: tokens and probabilities", models.MOE, Program.OLLAMA),
    Case("disk", "qwen3moe from its own file", models.MOE, disk=True),
    Case("disk-unmapped", "the same, which is not mapped", models.MOE, disk=True, unmapped=True),
    Case("disk-dense", "qwen3 with --disk", models.DENSE, disk=True, directory=True),
    Case("verify", "qwen3moe with --accel verify", models.MOE, verify=True),
    Case("qwen4exp", "512 experts, and several residual streams", models.QWEN4),
    Case("gemma4", "gate and up in one tensor, and a scale for each expert", models.GEMMA4),
    Case("qwen35moe", "recurrent layers, and a shared expert", models.HYBRID),
    Case("qwen35", "recurrent layers, and dense matrices", models.DENSE_HYBRID),
    Case("qwen3moe", "plain experts", models.MOE),
    Case("qwen3", "dense matrices", models.DENSE),
    Case("gpt-oss", "MXFP4 experts with biases", models.GPT_OSS),
    Case("deepseek2", "latent attention", models.DEEPSEEK2, reads_in_place=True),
    Case("mixed", "Q5_K and IQ types, which differ from layer to layer", models.MIXED),
    Case("lora", "qwen3 with an F16 adapter", models.DENSE, adapter=models.DENSE_LORA),
    Case("lora-experts", "an adapter for the experts too", models.MOE, adapter=models.MOE_LORA),
)
