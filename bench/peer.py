"""llama.cpp's own offload at its best, given at least the VRAM that GreenBoost took."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bench import BenchError, host
from bench.jobs import Done, Job, run_native
from bench.rig import Rig
from bench.units import size_text
from bench.weights import Weights


@dataclass(frozen=True)
class Peer:
    flags: str  # as llama.cpp's own programs would take them
    done: Done


def savings(weights: Weights, context: int) -> list[int]:
    """The VRAM that each further offload frees: each layer's experts, and then the rest of each."""
    kv = context * weights.kv_token // len(weights.layers)
    rest = [whole - part + kv for whole, part in zip(weights.layers, weights.experts, strict=True)]
    return [*weights.experts, *rest] if weights.is_moe else rest


def offloads_within(saved: list[int], spare: int) -> int:
    return sum(total <= spare for total in itertools.accumulate(saved))


def offload_settings(weights: Weights, offloads: int) -> dict[str, int]:
    layers = len(weights.layers)
    experts = min(offloads, layers) if weights.is_moe else 0
    settings = {"cpu-experts": experts} if weights.is_moe else {}
    if offloads > experts or not weights.is_moe:
        # -ngl counts the output matrix as a layer.
        settings["gpu-layers"] = layers + 1 - (offloads - experts)
    return settings


def thread_counts(processors: int) -> list[int]:
    """A quarter is worth its time only where the processors may be hyperthreads of many cores."""
    quarters = (1, 2, 3, 4) if processors > 16 else (2, 3, 4)
    return sorted({max(1, processors * quarter // 4) for quarter in quarters})


def time_peer(
    rig: Rig,
    model: Path,
    weights: Weights,
    job: Job,
    native_peak: int,
    shim_peak: int,
    prefix: Sequence[str] = (),
) -> Peer:
    if not native_peak or not shim_peak:
        raise BenchError("NVML showed no VRAM in use, so llama.cpp cannot be given as much")
    # The sweep is slow, the CPU has no cache to warm, and a shorter context can only help it.
    job = replace(job, steps=-(-job.steps // 4), rounds=2)
    threads = [f"threads={count}" for count in thread_counts(host.processors())]
    saved = savings(weights, job.context)
    offloads = offloads_within(saved, native_peak - shim_peak)
    while True:
        settings = offload_settings(weights, offloads)
        offload = [f"{name}={value}" for name, value in settings.items()]
        done = run_native(rig, model, job, offload + threads, prefix)
        shortfall = shim_peak - done.peak_vram
        if shortfall <= 0:
            flags = {"cpu-experts": "--n-cpu-moe", "gpu-layers": "-ngl"}
            return Peer(" ".join(f"{flags[name]} {settings[name]}" for name in settings), done)
        if not offloads:
            raise BenchError(
                f"llama.cpp took {size_text(done.peak_vram)} with nothing offloaded, less than "
                f"GreenBoost's {size_text(shim_peak)}; the budget is too large for this model"
            )
        while offloads and shortfall > 0:
            offloads -= 1
            shortfall -= saved[offloads]
