"""Times a transformers model with random weights, and prints what timed.c does.

usage: torch_timed.py LAYERS PROMPT STEPS ROUNDS [VRAM]

With VRAM, in bytes, accelerate places the model as it does for device_map="auto".
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from accelerate import dispatch_model, infer_auto_device_map
from accelerate.utils import set_module_tensor_to_device
from transformers import Qwen3Config, Qwen3ForCausalLM

from bench import torch_shape
from bench.torch_jobs.timing import digest


def load(layers: int, vram: int | None) -> Any:
    config = Qwen3Config(num_hidden_layers=layers, **torch_shape.CONFIG)
    with torch.device("meta"):
        model = Qwen3ForCausalLM(config).to(torch.bfloat16).eval()
    model.model.rotary_emb = type(model.model.rotary_emb)(config).cuda()
    places = {"": 0}
    if vram:
        room = {0: vram, "cpu": 1 << 50}
        places = infer_auto_device_map(model, room, ["Qwen3DecoderLayer"])

    torch.manual_seed(1)
    for name, weight in list(model.named_parameters()):
        place = next(
            p for part, p in places.items() if not part or f"{name}.".startswith(f"{part}.")
        )
        values = torch.empty_like(weight, device="cuda").normal_(float(weight.dim() == 1), 0.02)
        set_module_tensor_to_device(model, name, place, values, clear_cache=False)
    return dispatch_model(model, places) if vram else model


def measure(test: str, tokens: int, rounds: int, run: Callable[[], list[Any]]) -> None:
    for _ in range(rounds):
        torch.cuda.synchronize()
        start = time.perf_counter()
        rows = run()
        print(f"speed {test} {tokens / (time.perf_counter() - start)}")
        for position, row in enumerate(rows):
            print(f"row {tokens} {position} {digest(row)}")


def main(layers: int, prompt: int, steps: int, rounds: int, vram: int | None = None) -> None:
    # As on a GeForce card. cuDNN's attention does not even repeat its own logits.
    torch.backends.cuda.enable_cudnn_sdp(False)
    start = time.perf_counter()
    model = load(layers, vram)
    ids = torch.randint(model.config.vocab_size, (1, prompt)).cuda()
    cache = None

    def step(tokens: Any, keep: bool) -> Any:
        nonlocal cache
        output = model(tokens, past_key_values=cache, use_cache=keep, logits_to_keep=1)
        cache = output.past_key_values
        return output.logits.float().cpu()

    step(ids, False)
    print(f"first_token {time.perf_counter() - start}")
    # As in the other jobs, the second step is the first that repeats another.
    step(ids, False)
    measure("prompt", prompt, rounds, lambda: [step(ids, False)])
    step(ids[:, :1], True)
    measure("decode", steps, rounds, lambda: [step(ids[:, [i]], True) for i in range(steps)])


if __name__ == "__main__":
    with torch.inference_mode():
        main(*map(int, sys.argv[1:]))
