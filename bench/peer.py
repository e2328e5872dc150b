"""llama.cpp's own ways to run a model that does not fit, in the VRAM that GreenBoost took."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bench import BenchError, host
from bench.jobs import Done, Job, loaded
from bench.report import progress
from bench.rig import Rig
from bench.units import MIB, size_text
from bench.weights import Weights

# The percentages of its cache's misses that llama.cpp is asked to compute on the CPU.
CPU_SHARES = (25, 50, 90)
# The cache is sized again until the peak is this close to GreenBoost's.
VRAM_TOLERANCE = 32 * MIB
SIZINGS = 3


@dataclass(frozen=True)
class Peer:
    flags: str  # as llama.cpp's own programs would take them
    done: Done
    job: Job


@dataclass(frozen=True)
class Tuning:
    """The best settings of llama.cpp's expert cache."""

    scratch: int = 0  # the MiB by which room_for_cache() is too high
    cpu_share: int = 0
    threads: int = 0


def best(peers: Sequence[Peer], test: str) -> Peer:
    timed = (peer for peer in peers if test in peer.done.speeds)
    return max(timed, key=lambda peer: peer.done.speeds[test].mean)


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


def _trial(run: Callable[[Job], Done], flags: str, job: Job) -> Peer:
    peer = Peer(flags + f" -t {job.threads}" * bool(job.threads), run(job), job)
    speeds = ", ".join(f"{test} {speed.mean:.1f}" for test, speed in peer.done.speeds.items())
    progress(f"    {peer.flags}: {speeds}; {size_text(peer.done.peak_vram)}")
    return peer


def _require_figures(native_peak: int, shim_peak: int) -> None:
    if not native_peak or not shim_peak:
        raise BenchError("NVML showed no VRAM in use, so llama.cpp cannot be given as much")


def time_offload(
    rig: Rig,
    model: Path,
    weights: Weights,
    job: Job,
    native_peak: int,
    shim_peak: int,
    prefix: Sequence[str] = (),
) -> list[Peer]:
    """--n-cpu-moe or -ngl, at each count of threads. Whole layers move, so it gets more VRAM."""
    _require_figures(native_peak, shim_peak)
    # The sweep is slow, the CPU has no cache to warm, and a shorter context can only help it.
    job = replace(job, warm=1, steps=-(-job.steps // 4), rounds=2)
    first, *others = (replace(job, threads=count) for count in thread_counts(host.processors()))
    saved = savings(weights, job.context)
    offloads = offloads_within(saved, native_peak - shim_peak)
    while True:
        settings = offload_settings(weights, offloads)
        loading = [f"{name}={value}" for name, value in settings.items()]
        loading.append("mapped=1" if job.mapped else "pinned=1")
        names = {"cpu-experts": "--n-cpu-moe", "gpu-layers": "-ngl"}
        flags = " ".join(f"{names[name]} {value}" for name, value in settings.items())
        with loaded(rig, "llama.cpp's offload", model, loading, prefix) as run:
            peer = _trial(run, flags, first)
            shortfall = shim_peak - peer.done.peak_vram
            if shortfall <= VRAM_TOLERANCE:
                return [peer, *(_trial(run, flags, other) for other in others)]
        if not offloads:
            raise BenchError(
                f"llama.cpp took {size_text(peer.done.peak_vram)} with nothing offloaded, less "
                f"than GreenBoost's {size_text(shim_peak)}; the budget is too large for this model"
            )
        while offloads and shortfall > 0:
            offloads -= 1
            shortfall -= saved[offloads]


def cache_flags(job: Job) -> str:
    share = f" --moe-cache-cpu-share {job.cpu_share / 100:g}" * bool(job.cpu_share)
    return f"--cpu-moe --moe-cache-mib {job.cache}{share}"


def room_for_cache(weights: Weights, native_peak: int, shim_peak: int) -> int:
    """In MiB. It is too much by the scratch into which llama.cpp copies a prompt's experts."""
    return (shim_peak - native_peak + sum(weights.experts)) // MIB


def _size_cache(run: Callable[[Job], Done], job: Job, least: float, shim_peak: int) -> int:
    """Corrects the job's size by what a short run takes. Returns 0 if it would be too small."""
    probe = replace(job, warm=1, steps=min(job.steps, 8), rounds=1)
    for _ in range(SIZINGS):
        if probe.cache < least:
            return 0
        shortfall = shim_peak - run(probe).peak_vram
        if abs(shortfall) <= VRAM_TOLERANCE:
            return probe.cache
        probe = replace(probe, cache=probe.cache + shortfall // MIB)
    raise BenchError(f"no size of llama.cpp's cache makes it take {size_text(shim_peak)}")


def _best_share(run: Callable[[Job], Done], job: Job) -> Peer:
    """Over the first round alone: the threads at one share, and then the other shares."""

    def trial(share: int, threads: int) -> Peer:
        short = replace(job, prompt=0, rounds=1, cpu_share=share, threads=threads)
        return _trial(run, cache_flags(short), short)

    tried = [trial(CPU_SHARES[0], count) for count in thread_counts(host.processors())]
    threads = best(tried, "decode").job.threads
    return best(tried + [trial(share, threads) for share in CPU_SHARES[1:]], "decode")


def time_cache(
    rig: Rig, model: Path, weights: Weights, job: Job, native_peak: int, shim_peak: int
) -> Iterator[Peer]:
    """llama.cpp's expert cache over pinned experts; no run if it cannot hold one token's."""
    _require_figures(native_peak, shim_peak)
    job = replace(job, cache=room_for_cache(weights, native_peak, shim_peak))
    least = max(1, sum(weights.experts) * weights.used_share / MIB)
    if job.cache < least:
        return
    loading = [f"cpu-experts={len(weights.layers)}", "pinned=1"]
    with loaded(rig, "llama.cpp's cache", model, loading) as run:
        job = replace(job, cache=_size_cache(run, job, least, shim_peak))
        if not job.cache:
            return
        plain = _trial(run, cache_flags(job), job)
        yield plain
        if job.steps:
            shared = _best_share(run, job)
            if shared.done.speeds["decode"].mean > plain.done.speeds["decode"].samples[0]:
                job = replace(job, cpu_share=shared.job.cpu_share, threads=shared.job.threads)
                yield _trial(run, cache_flags(job), job)
