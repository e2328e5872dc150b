"""The cases that time llama.cpp. Nothing else runs on the GPU while they do."""

import statistics
from collections.abc import Sequence
from dataclasses import asdict, replace

from bench import limits, peer
from bench.card import Link
from bench.digests import difference
from bench.jobs import Done, Job, run_native, run_shim
from bench.peer import Peer
from bench.report import Headline, Result
from bench.shim import Settings, Stats
from bench.suite import DESKTOP_RAM, Suite, check_fast_path, check_same
from bench.units import size_text

# Both expert caches are full, and past their first evictions, before any step is timed.
MOE = Job(1024, prompt=512, repeated=1, warm=128, steps=128)
# Long enough for the prompt's scratch to leave VRAM, which is timed too.
DENSE = Job(512, prompt=512, steps=48)
# A model that fits is fast, and its ratio has to be good to within a percent. A shared host
# slows the CPU for tenths of a second at a time, so the prompts have to span many of those.
FITS = Job(2048, prompt=512, steps=13, rounds=100)
FITS_ROUNDS = 3


def show_speeds(result: Result, label: str, done: Done) -> None:
    parts = [f"{test} {speed.mean:.1f} tokens/s" for test, speed in done.speeds.items()]
    parts += [f"first token {done.first_token:.1f} s", f"peak VRAM {size_text(done.peak_vram)}"]
    result.figure(
        label,
        ", ".join(parts),
        speeds={test: asdict(speed) | {"mean": speed.mean} for test, speed in done.speeds.items()},
        first_token=done.first_token,
        peak_vram=done.peak_vram,
    )


def show_cache(result: Result, stats: Stats) -> None:
    text = f"{stats.hit_rate:.1%} hits, {size_text(stats.cache_bytes)}"
    result.figure("Expert cache", text, hit_rate=stats.hit_rate, bytes=stats.cache_bytes)


def show_ratios(result: Result, label: str, ours: Done, theirs: Done, form: str) -> None:
    ratios = {test: speed.mean / theirs.speeds[test].mean for test, speed in ours.speeds.items()}
    text = ", ".join(f"{test} **{form.format(ratio)}**" for test, ratio in ratios.items())
    result.figure(label, text, **ratios)


def show_limit(result: Result, test: str, speed: float, step: limits.Step, link: Link) -> None:
    if not step.crossing:
        return
    limit, crossing = step.limit(link.best), step.crossing
    text = (
        f"**{speed / limit:.1%}** of {limit:.1f} tokens/s, with {size_text(crossing)} a step "
        f"at {link}"
    )
    label = f"{test.capitalize()}, share of the link's limit"
    result.figure(label, text, share=speed / limit, link=link.best, mean=link.mean, bytes=crossing)


def show_peers(result: Result, peers: Sequence[Peer], label: str = "llama.cpp") -> None:
    """Only those that are best at something."""
    bests = [peer.best(peers, test) for test in peers[0].done.speeds]
    for flags, done in {best.flags: best.done for best in bests}.items():
        show_speeds(result, f"{label}, `{flags}`", done)


def fastest(peers: Sequence[Peer]) -> Done:
    """With each test's speed from the peer that is best at it."""
    speeds = {test: peer.best(peers, test).done.speeds[test] for test in peers[0].done.speeds}
    return replace(peers[0].done, speeds=speeds)


def _fastest_tenth(runs: Sequence[Done], test: str) -> float:
    """The speed that a tenth of all their rounds exceed."""
    return statistics.quantiles([x for done in runs for x in done.speeds[test].samples], n=10)[-1]


def fits(suite: Suite, result: Result, name: str) -> None:
    model, weights = suite.model(name)
    suite.rig.card.require_room(weights.gpu)
    native: list[Done] = []
    shim: list[Done] = []
    spilled = 0
    for turn in range(2 * FITS_ROUNDS):
        # Native, shim, shim, native and so on, so that drift favours neither.
        if turn % 4 in (0, 3):
            native.append(run_native(suite.rig, model, FITS))
        else:
            done, stats = run_shim(suite.rig, model, FITS, Settings())
            shim.append(done)
            spilled = max(spilled, stats.peak_ram)

    result.check("Nothing spilled", not spilled, size_text(spilled) if spilled else "")
    found = max(difference(native[0].output, done.output) for done in shim)
    result.check("Logits match", not found, found or f"{len(native[0].output.rows)} rows")
    for test in ("prompt", "decode"):
        theirs, ours = (
            [statistics.median(done.speeds[test].samples) for done in runs]
            for runs in (native, shim)
        )
        with_shim, without = statistics.median(ours), statistics.median(theirs)
        ratio = with_shim / without
        text = (
            f"**{ratio:.1%}**: {', '.join(f'{speed:.0f}' for speed in ours)} against "
            f"{', '.join(f'{speed:.0f}' for speed in theirs)} tokens/s"
        )
        label = f"{test.capitalize()}, share of native speed"
        result.figure(label, text, ratio=ratio, greenboost=ours, native=theirs)
        # A cost that every round pays shows here too, and the host's slow spells do not.
        best = _fastest_tenth(shim, test) / _fastest_tenth(native, test)
        result.figure(
            f"{test.capitalize()}, the fastest tenth of rounds", f"{best:.1%}", ratio=best
        )
        title = f"A model that fits, {test}"
        result.headlines.append(Headline(title, without, with_shim, not found, without))


def small_ram_speed(suite: Suite, result: Result, name: str) -> None:
    model, _ = suite.model(name)
    ram = suite.scaled(DESKTOP_RAM)
    done, stats = run_shim(suite.rig, model, MOE, Settings(vram=suite.budget(), ram=ram))
    show_speeds(result, f"GreenBoost with {size_text(ram)} of RAM", done)
    show_cache(result, stats)
    result.check("RAM limit kept", 0 < stats.peak_ram <= ram, size_text(stats.peak_ram))


def backends(suite: Suite, result: Result, name: str) -> None:
    """Registered memory, which the pool also is, beside the driver's own."""
    model, weights = suite.model(name)
    job = MOE if weights.is_moe else DENSE
    native = run_native(suite.rig, model, job)
    runs = {}
    for backend in ("driver", "memfd"):
        settings = Settings(vram=suite.budget(), backend=backend)
        runs[backend], stats = run_shim(suite.rig, model, job, settings)
        show_speeds(result, f"`--backend {backend}`", runs[backend])
        check_fast_path(result, f"Fast path used, {backend}", weights.is_moe, stats)
        check_same(result, native.output, runs[backend].output, stats, f"Logits match, {backend}")
    label = "memfd, share of the driver backend's speed"
    show_ratios(result, label, runs["memfd"], runs["driver"], "{:.1%}")
