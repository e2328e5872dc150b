"""llama.cpp's own offload at its best, given at least the VRAM that GreenBoost took."""

import itertools
from dataclasses import dataclass, replace
from pathlib import Path

from bench import BenchError, host
from bench.rig import Rig
from bench.timing import Timing, Workload, time_native
from bench.units import MIB, size_text
from bench.weights import Weights

# An offloaded layer takes its KV cache along. Allowing for that saves loading the model again.
KV_MARGIN = 64 * MIB


@dataclass(frozen=True)
class Peer:
    flags: list[str]
    timing: Timing


def layer_savings(weights: Weights) -> tuple[int, ...]:
    """The VRAM that offloading each layer frees. Both options start from the first layer."""
    return weights.experts if weights.is_moe else weights.layers


def layers_to_offload(weights: Weights, native_peak: int, shim_peak: int) -> int:
    """The most that still leave llama.cpp with `shim_peak`."""
    spare = native_peak - shim_peak - (0 if weights.is_moe else KV_MARGIN)
    return sum(saved <= spare for saved in itertools.accumulate(layer_savings(weights)))


def offload_flags(weights: Weights, offloaded: int) -> list[str]:
    if weights.is_moe:
        return ["--n-cpu-moe", str(offloaded)]
    # -ngl counts the output matrix as a layer.
    return ["-ngl", str(len(weights.layers) + 1 - offloaded)]


def thread_counts(processors: int) -> list[int]:
    """A quarter is worth its time only where the processors may be hyperthreads of many cores."""
    quarters = (1, 2, 3, 4) if processors > 16 else (2, 3, 4)
    return sorted({max(1, processors * quarter // 4) for quarter in quarters})


def time_peer(
    rig: Rig, model: Path, weights: Weights, work: Workload, native_peak: int, shim_peak: int
) -> Peer:
    if not native_peak or not shim_peak:
        raise BenchError("NVML showed no VRAM in use, so llama.cpp cannot be given as much")
    # The sweep is slow, the CPU has no cache to warm, and a shorter context can only help it.
    work = replace(work, decodes=work.decodes // 2)
    # Without mmap its weights are pinned, which speeds up its prompts.
    tuning = ["-mmp", "0", "-t", ",".join(map(str, thread_counts(host.processors())))]
    offloaded = layers_to_offload(weights, native_peak, shim_peak)
    while True:
        flags = offload_flags(weights, offloaded)
        timing = time_native(rig, " ".join(flags), model, work, flags + tuning)
        shortfall = shim_peak - timing.peak_vram
        if shortfall <= 0:
            return Peer(flags, timing)
        if not offloaded:
            raise BenchError(
                f"llama.cpp took {size_text(timing.peak_vram)} with nothing offloaded, less than "
                f"GreenBoost's {size_text(shim_peak)}; the budget is too large for this model"
            )
        while offloaded and shortfall > 0:
            offloaded -= 1
            shortfall -= layer_savings(weights)[offloaded]
