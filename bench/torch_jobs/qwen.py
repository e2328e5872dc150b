"""Fine-tunes transformers' Qwen3, and generates with its mixture of experts."""

from collections.abc import Mapping
from typing import Any

import torch
from transformers import Qwen3Config, Qwen3ForCausalLM, Qwen3MoeConfig, Qwen3MoeForCausalLM

from bench.torch_jobs import timing, training
from bench.torch_jobs.timing import DEVICE, building, scaled

VOCABULARY = 151936
# A vocabulary that is no multiple of this would get slower kernels.
TILE = 128
QWEN3_8B = {
    "num_hidden_layers": 36,
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}
QWEN3_1_7B = {
    "num_hidden_layers": 28,
    "hidden_size": 2048,
    "intermediate_size": 6144,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "tie_word_embeddings": True,
}
# Qwen3-30B-A3B has 48 layers. These are twice what a 12 GB card holds.
QWEN3_MOE = {
    "num_hidden_layers": 19,
    "hidden_size": 2048,
    "moe_intermediate_size": 768,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "norm_topk_prob": True,
}
TOKENS = 2048
RANK = 16
NEW_TOKENS = 32
ATTENTION_GAIN = 0.1


def _shape(full: Mapping[str, int], scale: float) -> dict[str, int]:
    """The vocabulary is scaled too, or the embedding and the logits would fill a small budget."""
    layers, words = scaled(full["num_hidden_layers"], scale), scaled(VOCABULARY // TILE, scale)
    return {**full, "num_hidden_layers": layers, "vocab_size": words * TILE, "head_dim": 128}


def _fine_tune(model: Any) -> None:
    model.gradient_checkpointing_enable({"use_reentrant": False})
    model.train()

    def forward() -> tuple[Any, Any]:
        ids = torch.randint(model.config.vocab_size, (1, TOKENS), device=DEVICE)
        output = model(input_ids=ids, labels=ids, use_cache=False)
        return output.loss, output.logits[0, -1]

    trained = [weight for weight in model.parameters() if weight.requires_grad]
    training.train(forward, torch.optim.AdamW(trained, 1e-4, fused=True))


def lora(scale: float, in_one_block: float = 0) -> None:
    """`device_map="cuda"` first has PyTorch cache one block, from which it cuts all the weights."""
    # Only this job needs it.
    from peft import LoraConfig, get_peft_model

    config = Qwen3Config(**_shape(QWEN3_8B, scale))
    if in_one_block:
        with torch.device("meta"):
            count = Qwen3ForCausalLM(config).num_parameters()
        torch.empty(count, dtype=torch.bfloat16, device=DEVICE)
    torch.manual_seed(1)
    with building(torch.bfloat16):
        model = Qwen3ForCausalLM(config)
    _fine_tune(get_peft_model(model, LoraConfig(r=RANK, target_modules="all-linear")))


def adamw(scale: float) -> None:
    with building(torch.float32):
        model = Qwen3ForCausalLM(Qwen3Config(**_shape(QWEN3_1_7B, scale)))
    _fine_tune(model)


def generate(scale: float) -> None:
    """A step is a whole answer. Its prompt is one token, so that all of it is decoding."""
    with building(torch.bfloat16):
        model = Qwen3MoeForCausalLM(Qwen3MoeConfig(**_shape(QWEN3_MOE, scale))).eval()
    # The token must outweigh its context, or deep layers would always pick the same few experts.
    torch.nn.init.normal_(model.get_input_embeddings().weight)
    for layer in model.model.layers:
        layer.self_attn.o_proj.weight.detach().mul_(ATTENTION_GAIN)

    def answer() -> Any:
        prompt = torch.randint(model.config.vocab_size, (1, 1), device=DEVICE)
        output = model.generate(
            prompt,
            max_new_tokens=NEW_TOKENS,
            do_sample=True,
            output_logits=True,
            return_dict_in_generate=True,
        )
        return torch.cat(output.logits)

    timing.measure("answer", answer)


if __name__ == "__main__":
    timing.main({"lora": lora, "adamw": adamw, "generate": generate})
