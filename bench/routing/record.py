"""Has a mixture-of-experts model answer some requests on the CPU, and notes its routing."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench import BenchError

# Unlike each other, so that the experts in demand change from one answer to the next.
REQUESTS = [
    "Explain in detail how a heat pump works, and when it beats a gas boiler.",
    "Write a Python class for a priority queue with removal, and tests for it.",
    "Write a long story about a lighthouse keeper who finds a locked box.",
    "Solve step by step: for which x is x^3 - 6x^2 + 11x - 6 positive? Then integrate it.",
    "Erkläre ausführlich, wie ein Gesetz in einem Parlament entsteht.",
    "Write a JSON document that describes ten books, with five fields each.",
    "Plan a week of vegetarian dinners, with a shopping list.",
    "Write a C program that counts the words of a file with a hash table.",
    "Compare the causes of the fall of the Roman and the Han empires.",
    "Escribe una carta larga a un casero sobre una gotera en el techo.",
    "Draft the terms of service for a bicycle rental shop.",
    "Design SQL tables for a library, and write five queries for them.",
]


def routers(model: Any, experts: int) -> list[Any]:
    found = [
        module
        for name, module in model.named_modules()
        if getattr(module, "out_features", None) == experts and ("router" in name or "gate" in name)
    ]
    if not found:
        raise BenchError("found no linear layer that routes to the model's experts")
    return found


def record(name: str, tokens: int) -> tuple[NDArray[np.int16], NDArray[np.int16], int]:
    """The experts used, and those forecast, by token and layer, likeliest first; and their count.

    A forecast is the layer's router on the input of the one before. The first layer's is noise.
    """
    try:
        import torch
        import transformers
    except ImportError as error:
        raise BenchError(f"recording needs torch and transformers: {error}") from error

    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    config = model.config.to_dict()
    experts = config.get("num_local_experts") or config.get("num_experts")
    if not experts:
        raise BenchError(f"{name} is not a mixture of experts")

    # For each layer and step: [request, 2, expert]. The first step is the prompts.
    used = config["num_experts_per_tok"]
    layers = routers(model, experts)
    chosen: list[list[Any]] = [[] for _ in layers]
    inputs: list[Any] = []

    def note(router: Any, given: Any, logits: Any) -> None:
        layer = layers.index(router)
        forecast = inputs.pop() @ router.weight.T if layer else torch.zeros_like(logits)
        inputs[:] = given[:1]
        chosen[layer].append(torch.stack([logits, forecast], 1).topk(2 * used).indices.numpy())

    for router in layers:
        router.register_forward_hook(note)
    chats = [[{"role": "user", "content": request}] for request in REQUESTS]
    batch = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_tensors="pt", return_dict=True
    )
    torch.manual_seed(1)
    text = model.generate(**batch, do_sample=True, temperature=0.7, max_new_tokens=tokens)

    by_request = np.array([steps[1:] for steps in chosen], dtype=np.int16).transpose(2, 1, 0, 3, 4)
    answers = text[:, batch["input_ids"].shape[1] : -1].numpy()
    # A request that has been answered goes on being fed padding.
    both = by_request[answers != model.generation_config.pad_token_id]
    return both[:, :, 0, :used], both[:, :, 1], experts
