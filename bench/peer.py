"""llama.cpp's own ways to run a model that does not fit, in the VRAM that GreenBoost took."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from bench import BenchError, host
from bench.jobs import Done, Job, Loader, Loading
from bench.report import progress
from bench.units import MIB, size_text
from bench.weights import Weights

# The percentages of its cache's misses that llama.cpp is asked to compute on the CPU.
CPU_SHARES = (25, 50, 90)
# The cache is sized again until the peak is this close to GreenBoost's.
VRAM_TOLERANCE = 32 * MIB
SIZINGS = 3
# A trial below this share of another's speed is slower by more than noise.
CLEARLY_SLOWER = 0.95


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


@dataclass(frozen=True)
class Task:
    """A job, and the VRAM that it took all in VRAM and under GreenBoost."""

    model: Path
    weights: Weights
    job: Job
    native_peak: int
    shim_peak: int

    def require_figures(self) -> None:
        if not self.native_peak or not self.shim_peak:
            raise BenchError("NVML showed no VRAM in use, so llama.cpp cannot be given as much")

    def offloads(self) -> int:
        """The most that leave llama.cpp as much VRAM, by the sizes of the weights."""
        saved = savings(self.weights, self.job.context)
        return offloads_within(saved, self.native_peak - self.shim_peak)


@dataclass
class Findings:
    """What the searches for one model's cache have measured, and later ones need not."""

    # Tuning.scratch, by the batches and the context that it has to serve.
    scratch: dict[tuple[int, ...], int] = field(default_factory=dict)
    # The best count for the CPU's share, by the tokens in a step.
    threads: dict[int, int] = field(default_factory=dict)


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


def _could_win(last: Peer, threads: int, rivals: Sequence[Peer]) -> bool:
    """More threads raise a speed in proportion at the most."""
    return any(
        speed.mean * threads / last.job.threads >= best(rivals, test).done.speeds[test].mean
        for test, speed in last.done.speeds.items()
    )


def _sweep(
    run: Callable[[Job], Done], flags: str, first: Peer, rivals: Sequence[Peer]
) -> list[Peer]:
    tried = [first]
    for threads in thread_counts(host.processors())[1:]:
        if _could_win(tried[-1], threads, [*rivals, *tried]):
            tried.append(_trial(run, flags, replace(first.job, threads=threads)))
    return tried


def swept_all(offloaded: Sequence[Peer]) -> bool:
    """If not, the offload had lost, and its best may be missing."""
    return len(offloaded) == len(thread_counts(host.processors()))


def time_offload(
    loader: Loader, task: Task, rivals: Sequence[Peer] = (), prefix: Sequence[str] = ()
) -> list[Peer]:
    """--n-cpu-moe or -ngl, at each count of threads that could beat `rivals`.

    Whole layers move, so it gets more VRAM.
    """
    task.require_figures()
    # The sweep is slow, the CPU has no cache to warm, and a shorter context can only help it. A
    # reply keeps its length, over which the cost of its first token is spread.
    steps = task.job.steps if task.job.turn else -(-task.job.steps // 4)
    threads = thread_counts(host.processors())[0]
    job = replace(task.job, warm=1, steps=steps, rounds=2, threads=threads)
    saved, offloads = savings(task.weights, job.context), task.offloads()
    while True:
        settings = offload_settings(task.weights, offloads)
        words = [f"{name}={value}" for name, value in settings.items()]
        words.append("mapped=1" if job.mapped else "pinned=1")
        names = {"cpu-experts": "--n-cpu-moe", "gpu-layers": "-ngl"}
        flags = " ".join(f"{names[name]} {value}" for name, value in settings.items())
        loading = Loading("llama.cpp's offload", task.model, tuple(words), tuple(prefix))
        run = partial(loader.run, loading)
        peer = _trial(run, flags, job)
        shortfall = task.shim_peak - peer.done.peak_vram
        if shortfall <= VRAM_TOLERANCE:
            return _sweep(run, flags, peer, rivals)
        if not offloads:
            raise BenchError(
                f"llama.cpp took {size_text(peer.done.peak_vram)} with nothing offloaded, less "
                f"than GreenBoost's {size_text(task.shim_peak)}; the budget is too large for this "
                "model"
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


def _sized_cache(run: Callable[[Job], Done], task: Task, found: Findings) -> Peer | None:
    """A whole run with no CPU share, in GreenBoost's VRAM; none if that has no room for a token."""
    job, weights = task.job, task.weights
    room = room_for_cache(weights, task.native_peak, task.shim_peak)
    least = max(1, sum(weights.experts) * weights.used_share / MIB)
    key = (job.prompt or job.turn, job.micro_batch, job.filled)
    if key not in found.scratch and room >= least:
        probe = replace(job, cache=room, warm=1, steps=min(job.steps, 8), rounds=1)
        found.scratch[key] = (run(probe).peak_vram - task.shim_peak) // MIB
    for _ in range(SIZINGS):
        job = replace(job, cache=room - found.scratch.get(key, 0))
        if job.cache < least:
            return None
        peer = _trial(run, cache_flags(job), job)
        excess = peer.done.peak_vram - task.shim_peak
        found.scratch[key] = room - job.cache + excess // MIB
        if abs(excess) <= VRAM_TOLERANCE:
            return peer
    raise BenchError(f"no size of llama.cpp's cache makes it take {size_text(task.shim_peak)}")


def _decode(peer: Peer) -> float:
    return peer.done.speeds["decode"].mean


def _best_share(run: Callable[[Job], Done], job: Job, found: Findings) -> Peer:
    """Over the first round alone: the threads at one share, and then larger shares until one loses.

    None is compared with no share at all, because the least has a cost that a larger can repay.
    """

    def trial(share: int, threads: int) -> Peer:
        short = replace(job, prompt=0, rounds=1, cpu_share=share, threads=threads)
        return _trial(run, cache_flags(short), short)

    tokens = job.step_tokens("decode")
    known = found.threads.get(tokens)
    counts = [known] if known else thread_counts(host.processors())
    leader = max((trial(CPU_SHARES[0], count) for count in counts), key=_decode)
    found.threads[tokens] = leader.job.threads
    for share in CPU_SHARES[1:]:
        latest = trial(share, leader.job.threads)
        if _decode(latest) < CLEARLY_SLOWER * _decode(leader):
            break
        leader = max(leader, latest, key=_decode)
    return leader


def time_cache(loader: Loader, task: Task, found: Findings) -> Iterator[Peer]:
    """llama.cpp's expert cache over pinned experts; no run if it cannot hold one token's."""
    task.require_figures()
    words = (f"cpu-experts={len(task.weights.layers)}", "pinned=1")
    run = partial(loader.run, Loading("llama.cpp's cache", task.model, words))
    plain = _sized_cache(run, task, found)
    if not plain:
        return
    yield plain
    if task.job.steps:
        shared = _best_share(run, plain.job, found)
        if _decode(shared) > plain.done.speeds["decode"].samples[0]:
            job = replace(plain.job, cpu_share=shared.job.cpu_share, threads=shared.job.threads)
            yield _trial(run, cache_flags(job), job)
