"""What one cache of experts, as large as VRAM and RAM together, would read from the disk."""

import itertools

import numpy as np

from bench.limits import Step
from bench.routing import policies
from bench.weights import Weights

MICRO_BATCH = 512


def cached_share(weights: Weights, memory: int) -> float:
    """Of the experts. Every token reads the other weights, so the cache keeps those first."""
    experts = sum(weights.experts)
    return min(1, max(0, memory - (weights.gpu - experts)) / experts)


def disk_steps(
    routing: policies.Routing, experts: int, weights: Weights, memory: int, prompt: int, timed: int
) -> dict[str, Step]:
    """For `routing`'s first `prompt` tokens as a prompt, and its last `timed` as decoding.

    It evicts by the shim's rule. Loading has read the whole file, so it starts full, with the same
    share of each layer. A micro-batch reads each expert that it lacks once.
    """
    tokens, layers, used = routing.shape
    slots = max(used, int(cached_share(weights, memory) * layers * experts))
    loaded = [[int(entry)] for entry in np.arange(slots) * layers * experts // slots]
    wanted = policies.launches(routing, experts)
    states = policies.contents(loaded + wanted, slots, policies.uses_over_age(layers))
    batch, missed = MICRO_BATCH * layers, {"prompt": 0, "decode": 0}
    for now, cache in enumerate(itertools.islice(states, len(loaded), None)):
        if now < prompt * layers and now % batch == 0:
            needed = itertools.chain(*wanted[now : min(now + batch, prompt * layers)])
            missed["prompt"] += len(set(needed).difference(cache))
        elif now >= (tokens - timed) * layers:
            missed["decode"] += len(set(wanted[now]).difference(cache))
    # A trace lacks the last layer, so those that it has stand for all.
    size = sum(weights.experts) / (layers * experts)
    return {
        "prompt": Step(prompt, missed["prompt"] * size),
        "decode": Step(timed, missed["decode"] * size),
    }
