"""The cases that are timed. Nothing else runs on the GPU while they do."""

import statistics
from dataclasses import asdict
from pathlib import Path

from bench import limits
from bench.digests import Subject
from bench.peer import layer_savings, time_peer
from bench.report import Result
from bench.shim import Settings, Stats
from bench.suite import DESKTOP_RAM, Suite, check_fast_path, graphs_on_and_off
from bench.timing import Timing, Workload, time_native, time_shim
from bench.units import size_text
from bench.weights import Weights

# Long enough that the expert cache's cold start, which is timed too, counts for little.
MOE_WORK = Workload(decodes=128)
DENSE_WORK = Workload(decodes=32)
# A model that fits is fast, and its ratio has to be good to within a percent.
FITS_WORK = Workload(decodes=128, repetitions=10)
FITS_ROUNDS = 3


def _show_timing(result: Result, label: str, timing: Timing, threads: bool = False) -> None:
    parts = [
        f"{test} {speed.mean:.1f} tokens/s" + (f" ({speed.threads} threads)" if threads else "")
        for test, speed in timing.speeds.items()
    ]
    text = ", ".join([*parts, f"peak VRAM {size_text(timing.peak_vram)}"])
    means = {test: speed.mean for test, speed in timing.speeds.items()}
    result.figure(label, text, **means, **asdict(timing))


def _show_cache(result: Result, stats: Stats) -> None:
    text = f"{stats.hit_rate:.1%} hits, {size_text(stats.cache_bytes)}"
    result.figure("Expert cache", text, hit_rate=stats.hit_rate, bytes=stats.cache_bytes)


def _show_dense_limit(result: Result, speed: float, spilled: int, link: float) -> None:
    share = limits.dense_share(speed, spilled, link)
    text = (
        f"{share:.1%} of {link / 1e9:.1f} GB/s, with {size_text(spilled)} spilled "
        "(the smaller of peak RAM and weights less budget)"
    )
    result.figure("Decode, share of the link's limit", text, share=share, link=link, bytes=spilled)


def _show_moe_limit(result: Result, speed: float, native: float, stats: Stats, link: float) -> None:
    missed = stats.fetched_bytes / MOE_WORK.decoded_tokens
    limit = limits.moe_limit(native, missed, link)
    share = speed / limit
    text = (
        f"{share:.1%} of {limit:.1f} tokens/s, with {size_text(missed)} missed a token "
        f"at {link / 1e9:.1f} GB/s"
    )
    result.figure("Decode, share of the link's limit", text, share=share, link=link, bytes=missed)


def _compare_with_peer(
    suite: Suite, result: Result, model: Path, weights: Weights, shim: Timing, native: Timing
) -> None:
    work = MOE_WORK if weights.is_moe else DENSE_WORK
    peer = time_peer(suite.rig, model, weights, work, native.peak_vram, shim.peak_vram)
    _show_timing(result, f"llama.cpp, `{' '.join(peer.flags)}`", peer.timing, threads=True)
    extra = peer.timing.peak_vram - shim.peak_vram
    text = f"{size_text(extra)}, or {extra / max(layer_savings(weights)):.1f} layers"
    result.figure("llama.cpp's VRAM beyond GreenBoost's", text, bytes=extra)
    ratios = {test: ours.mean / peer.timing.speeds[test].mean for test, ours in shim.speeds.items()}
    text = ", ".join(f"{test} **{ratio:.2f}x**" for test, ratio in ratios.items())
    result.figure("GreenBoost over llama.cpp's offload", text, **ratios)


def three_ways(suite: Suite, result: Result, name: str) -> None:
    """Under GreenBoost, all in VRAM, and with llama.cpp's offload."""
    rig = suite.rig
    if "peer" not in suite.skip:
        rig.llama.require_vector_cpu()
    model, weights = suite.model(name)
    rig.card.require_room(weights.gpu)
    work = MOE_WORK if weights.is_moe else DENSE_WORK
    budget = suite.budget()
    settings = Settings(vram=budget)

    # Next to the run that it bounds, because a shared host's link varies.
    link = rig.card.link_speed()
    shim, stats = time_shim(rig, model, work, settings)
    _show_timing(result, f"GreenBoost in {size_text(budget)}", shim)
    check_fast_path(result, "Fast path used", weights.is_moe, stats)
    result.check("Budget kept", stats.peak_vram <= budget, size_text(stats.peak_vram))

    native = time_native(rig, "all in VRAM", model, work)
    _show_timing(result, "All in VRAM", native)
    speed = shim.speeds["decode"].mean
    if weights.is_moe:
        _show_cache(result, stats)
        _show_moe_limit(result, speed, native.speeds["decode"].mean, stats, link)
    else:
        spilled = limits.dense_spilled(stats.peak_ram, weights.gpu, budget)
        _show_dense_limit(result, speed, spilled, link)

    if "peer" in suite.skip:
        result.figure("llama.cpp's offload", "skipped")
    else:
        _compare_with_peer(suite, result, model, weights, shim, native)
    if "logits" in suite.skip:
        result.figure("Logits match", "skipped")
    else:
        suite.check_logits(result, Subject(model, weights.gpu), graphs_on_and_off(settings))


def fits(suite: Suite, result: Result, name: str) -> None:
    model, weights = suite.model(name)
    suite.rig.card.require_room(weights.gpu)
    native: list[Timing] = []
    shim: list[Timing] = []
    spilled = 0
    for turn in range(2 * FITS_ROUNDS):
        # Native, shim, shim, native and so on, so that drift favours neither.
        if turn % 4 in (0, 3):
            native.append(time_native(suite.rig, "native", model, FITS_WORK))
        else:
            timing, stats = time_shim(suite.rig, model, FITS_WORK, Settings())
            shim.append(timing)
            spilled = max(spilled, stats.peak_ram)

    result.check("Nothing spilled", not spilled, size_text(spilled) if spilled else "")
    for test in ("prompt", "decode"):
        theirs, ours = (
            [statistics.median(timing.speeds[test].samples) for timing in runs]
            for runs in (native, shim)
        )
        ratio = statistics.median(ours) / statistics.median(theirs)
        text = (
            f"**{ratio:.1%}**: {', '.join(f'{speed:.0f}' for speed in ours)} against "
            f"{', '.join(f'{speed:.0f}' for speed in theirs)} tokens/s"
        )
        label = f"{test.capitalize()}, share of native speed"
        result.figure(label, text, ratio=ratio, greenboost=ours, native=theirs)


def small_ram_speed(suite: Suite, result: Result, name: str) -> None:
    model, _ = suite.model(name)
    ram = suite.scaled(DESKTOP_RAM)
    timing, stats = time_shim(suite.rig, model, MOE_WORK, Settings(vram=suite.budget(), ram=ram))
    _show_timing(result, f"GreenBoost with {size_text(ram)} of RAM", timing)
    _show_cache(result, stats)
    result.check("RAM limit kept", 0 < stats.peak_ram <= ram, size_text(stats.peak_ram))


def backends(suite: Suite, result: Result, name: str) -> None:
    """Registered memory, which the pool also is, beside the driver's own."""
    model, weights = suite.model(name)
    work = MOE_WORK if weights.is_moe else DENSE_WORK
    speeds = {}
    for backend in ("driver", "memfd"):
        settings = Settings(vram=suite.budget(), backend=backend)
        timing, stats = time_shim(suite.rig, model, work, settings)
        _show_timing(result, f"`--backend {backend}`", timing)
        check_fast_path(result, f"Fast path used, {backend}", weights.is_moe, stats)
        speeds[backend] = timing.speeds
    ratios = {test: own.mean / speeds["driver"][test].mean for test, own in speeds["memfd"].items()}
    text = ", ".join(f"{test} **{ratio:.1%}**" for test, ratio in ratios.items())
    result.figure("memfd, share of the driver backend's speed", text, **ratios)
    if "logits" in suite.skip:
        result.figure("Logits match", "skipped")
    else:
        suite.check_logits(result, Subject(model, weights.gpu), graphs_on_and_off(settings))
