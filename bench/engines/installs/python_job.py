"""usage: python_job.py MODEL CONTEXT

Prints digests of llama-cpp-python's logits, as logits.c does. Then, for each line of a seed and a
number of tokens, it prints how fast it generates those. It runs under that package's Python.
"""

import hashlib
import importlib
import itertools
import random
import sys
import time
from typing import Any

import numpy as np

BATCHES = (600, *[1] * 12, 4, 4, 4, 4, 33, *[1] * 6)
PROMPT = list(range(100, 105))


def print_rows(llama_cpp: Any, model: Any) -> None:
    rng, words = random.Random(1), model.n_vocab()
    for count in BATCHES:
        model.eval(rng.choices(range(words - 1), k=count))
        row = np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(model.ctx, -1), (words,))
        if not np.isfinite(row).all() or row.min() == row.max():
            sys.exit(f"the logits at position {model.n_tokens - 1} are degenerate")
        print("row", count, model.n_tokens - 1, hashlib.sha256(row.tobytes()).hexdigest()[:16])


def speed(model: Any, seed: int, count: int) -> float:
    model.set_seed(seed)
    tokens = model.generate(PROMPT)
    next(tokens)
    start = time.monotonic()
    made = sum(1 for _ in itertools.islice(tokens, count))
    return made / (time.monotonic() - start)


def main() -> None:
    llama_cpp = importlib.import_module("llama_cpp")
    model = llama_cpp.Llama(sys.argv[1], n_gpu_layers=-1, n_ctx=int(sys.argv[2]), flash_attn=True)
    print_rows(llama_cpp, model)
    print("done", flush=True)
    for line in sys.stdin:
        print(f"speed {speed(model, *map(int, line.split()))}\ndone", flush=True)
    model.close()


if __name__ == "__main__":
    main()
