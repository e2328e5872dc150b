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


def record(name: str, tokens: int) -> tuple[NDArray[np.int16], int]:
    """The experts by generated token and layer, likeliest first; and how many a layer has."""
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

    # For each layer and step: [request, expert]. The first step is the prompts.
    chosen: list[list[Any]] = []
    for router in routers(model, experts):
        chosen.append([])
        router.register_forward_hook(
            lambda _module, _input, logits, steps=chosen[-1]: steps.append(
                logits.topk(config["num_experts_per_tok"]).indices.numpy()
            )
        )
    chats = [[{"role": "user", "content": request}] for request in REQUESTS]
    batch = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_tensors="pt", return_dict=True
    )
    torch.manual_seed(1)
    text = model.generate(**batch, do_sample=True, temperature=0.7, max_new_tokens=tokens)

    by_request = np.array([steps[1:] for steps in chosen], dtype=np.int16).transpose(2, 1, 0, 3)
    answers = text[:, batch["input_ids"].shape[1] : -1].numpy()
    # A request that has been answered goes on being fed padding.
    return by_request[answers != model.generation_config.pad_token_id], experts
