"""Decodes with each of transformers' KV caches and with RamCache, and prints a line of JSON each.

usage: cache_timed.py LAYERS STEPS CONTEXT...
"""

import gc
import hashlib
import json
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from transformers import DynamicCache, Qwen3Config, Qwen3ForCausalLM

from greenboost.transformers import RamCache

# Qwen3 1.7B, so that the default cache too fits on a 12 GB card.
CONFIG = {
    "hidden_size": 2048,
    "intermediate_size": 6144,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
}
CACHES: dict[str, Callable[[Any, int], Any]] = {
    "default": lambda config, tokens: DynamicCache(config=config),
    "offloaded": lambda config, tokens: DynamicCache(config=config, offloading=True),
    "ram": lambda config, tokens: RamCache(config, reserve=tokens),
    "in_place": lambda config, tokens: RamCache(config, reserve=tokens, in_place=True),
}


def decode(model: Any, cache: Any, ids: Any, steps: int) -> dict[str, object]:
    """The tokens are given: with random weights, one token might follow itself for ever."""
    before = torch.cuda.memory_allocated()
    model(ids[:, :-steps], past_key_values=cache, logits_to_keep=1)
    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()

    start = time.perf_counter()
    tokens = ids[:, -steps:].split(1, dim=1)
    rows = [model(token, past_key_values=cache).logits.cpu() for token in tokens]
    seconds = time.perf_counter() - start

    logits = torch.cat(rows).float()
    if not logits.isfinite().all() or torch.equal(logits[0], logits[1]):
        sys.exit("the logits are degenerate, so they would match anything")
    return {
        "speed": steps / seconds,
        "kept": torch.cuda.memory_allocated() - before,
        "peak": torch.cuda.max_memory_allocated() - before,
        "tokens": logits.argmax(-1).flatten().tolist(),
        "digest": hashlib.sha256(logits.numpy().tobytes()).hexdigest(),
    }


def main(layers: int, steps: int, *contexts: int) -> None:
    # As on a GeForce card, where PyTorch prefers flash attention.
    torch.backends.cuda.enable_cudnn_sdp(False)
    torch.manual_seed(1)
    with torch.device("cuda"):
        model = Qwen3ForCausalLM(Qwen3Config(num_hidden_layers=layers, **CONFIG))
    model = model.to(torch.bfloat16).eval()
    for context in contexts:
        ids = torch.randint(model.config.vocab_size, (1, context), device=model.device)
        for name, make in CACHES.items():
            # The first round warms up, and pins the offloaded cache's RAM.
            for _ in range(2):
                gc.collect()
                figures = decode(model, make(model.config, context), ids, steps)
            print(json.dumps({"cache": name, "context": context, **figures}))


if __name__ == "__main__":
    with torch.inference_mode():
        main(*map(int, sys.argv[1:]))
