"""How like a trained model's the routing is, from the trace that timed.c writes."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bench import BenchError
from bench.fill import random_floats
from bench.jobs import Job
from bench.routing import policies
from bench.shapes import Model
from bench.story import Floats

# With the warm-up that is three batches, of which the first only fills the simulated cache.
TRACED = Job(512, prompt=512, rounds=2)
# As TRACE_INPUTS in trace.h.
INPUTS = 64
# The published hit rates are for one cache that all layers share, with these sizes and this rule.
CACHED = (0.1, 0.25, 0.5)
HALF_LIFE = 16


@dataclass(frozen=True)
class Figures:
    repeats: float  # the share of a token's experts that the token before it used
    hits: tuple[float, ...]  # for each of CACHED
    guessed: float  # the share that a router names when it is given the last layer's input

    def __str__(self) -> str:
        hits = " / ".join(f"{rate:.0%}" for rate in self.hits)
        return f"{self.repeats:.0%} repeats, {hits} hits, {self.guessed:.0%} guessed"


# Qwen3-30B-A3B and Qwen3.6-35B-A3B. Recency is from dsc-chiba-u/uma-moe, and guesses are from
# Helldez/BigMoeOnEdge.
PUBLISHED = {
    "qwen3moe": Figures(0.50, (0.61, 0.86, 0.98), 0.89),
    "qwen35moe": Figures(0.42, (0.64, 0.83, 0.95), 0.81),
}


def _records(path: Path) -> Iterator[tuple[int, Floats, Floats]]:
    """The layer, scores and inputs of each whole batch. The last layer gets only one token."""
    with path.open("rb") as file:
        while (header := np.fromfile(file, np.int32, 4)).size:
            layer, tokens, experts, width = map(int, header)
            scores = np.fromfile(file, np.float32, tokens * experts).reshape(-1, experts)
            inputs = np.fromfile(file, np.float32, min(tokens, INPUTS) * width).reshape(-1, width)
            if tokens == TRACED.prompt:
                yield layer, scores, inputs


def _chosen(scores: Floats, used: int) -> NDArray[np.int16]:
    return np.argpartition(scores, -used)[..., -used:].astype(np.int16)


def _shared(one: NDArray[np.int16], other: NDArray[np.int16]) -> float:
    return float((one[..., :, None] == other[..., None, :]).any(-1).mean())


def _hit_rates(routing: policies.Routing, experts: int) -> Iterator[float]:
    _, layers, used = routing.shape
    wanted, cold = policies.launches(routing, experts), TRACED.prompt * layers
    policy = policies.least_frequent(HALF_LIFE * layers)
    for share in CACHED:
        slots = max(used, round(share * layers * experts))
        missed = policies.misses(wanted, slots, policy, uncounted=cold)
        yield 1 - missed / ((len(wanted) - cold) * used)


def read_routing(model: Model, trace: Path) -> policies.Routing:
    chosen: dict[int, list[NDArray[np.int16]]] = {}
    for layer, scores, _ in _records(trace):
        chosen.setdefault(layer, []).append(_chosen(scores, model.number("expert_used_count")))
    if not chosen:
        raise BenchError("the trace has no whole batch; the model needs two layers")
    return np.stack([np.concatenate(batches) for batches in chosen.values()], axis=1)


def measure(model: Model, trace: Path) -> Figures:
    used = model.number("expert_used_count")
    tensors = {tensor.name: tensor for tensor in model.tensors}
    last_inputs: dict[int, Floats] = {}
    guessed = []
    for layer, scores, inputs in _records(trace):
        last_inputs[layer] = inputs
        if layer - 1 in last_inputs:
            router = random_floats(tensors[f"blk.{layer}.ffn_gate_inp.weight"])
            guess = _chosen(last_inputs[layer - 1] @ router.T, used)
            guessed.append(_shared(_chosen(scores[:INPUTS], used), guess))
    if not guessed:
        raise BenchError("the trace has no two routers in a row; the model needs three layers")
    routing = read_routing(model, trace)
    if len(routing) <= TRACED.prompt:
        raise BenchError(f"the trace needs two batches of {TRACED.prompt} tokens")
    hits = tuple(_hit_rates(routing, model.number("expert_count")))
    return Figures(_shared(routing[1:], routing[:-1]), hits, float(np.mean(guessed)))
