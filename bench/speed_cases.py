"""The cases that time llama.cpp. Nothing else runs on the GPU while they do."""

import statistics
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from bench import limits, peer, plan_cases, recency
from bench.card import Link
from bench.digests import difference
from bench.jobs import Done, Job, loaded, run_native, run_shim
from bench.peer import Peer
from bench.report import Headline, Result
from bench.shim import Settings, Stats
from bench.suite import DESKTOP_RAM, Suite, check_fast_path, check_same
from bench.units import size_text

# Both expert caches are full, and past their first evictions, before any step is timed.
MOE = Job(1024, prompt=512, repeated=1, warm=128, steps=128)
# Long enough for the prompt's scratch to leave VRAM, which is timed too.
DENSE = Job(512, prompt=512, steps=48)
# A model that fits is fast, and its ratio has to be good to within a percent.
FITS = Job(2048, prompt=512, steps=128, rounds=10)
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


def _show_cache(result: Result, stats: Stats) -> None:
    text = f"{stats.hit_rate:.1%} hits, {size_text(stats.cache_bytes)}"
    result.figure("Expert cache", text, hit_rate=stats.hit_rate, bytes=stats.cache_bytes)


def show_ratios(result: Result, label: str, ours: Done, theirs: Done, form: str) -> None:
    ratios = {test: speed.mean / theirs.speeds[test].mean for test, speed in ours.speeds.items()}
    text = ", ".join(f"{test} **{form.format(ratio)}**" for test, ratio in ratios.items())
    result.figure(label, text, **ratios)


def show_limit(result: Result, test: str, speed: float, step: limits.Step, link: Link) -> None:
    limit, crossing = step.limit(link.best), step.overflow + step.missed
    text = (
        f"**{speed / limit:.1%}** of {limit:.1f} tokens/s, with {size_text(crossing)} a step "
        f"at {link}"
    )
    label = f"{test.capitalize()}, share of the link's limit"
    result.figure(label, text, share=speed / limit, link=link.best, mean=link.mean, bytes=crossing)


def _step(job: Job, test: str, native: Done, overflow: int, stats: Stats) -> limits.Step:
    missed = stats.gathered_bytes if test != "decode" else stats.fetched_bytes
    speed = native.speeds[test].mean
    return limits.Step(job.step_tokens(test), speed, overflow, missed / job.steps_run(test))


def show_peers(result: Result, peers: Sequence[Peer], label: str = "llama.cpp") -> None:
    """Only those that are best at something."""
    bests = [peer.best(peers, test) for test in peers[0].done.speeds]
    for flags, done in {best.flags: best.done for best in bests}.items():
        show_speeds(result, f"{label}, `{flags}`", done)


def fastest(peers: Sequence[Peer]) -> Done:
    """With each test's speed from the peer that is best at it."""
    speeds = {test: peer.best(peers, test).done.speeds[test] for test in peers[0].done.speeds}
    return replace(peers[0].done, speeds=speeds)


def _all_in_vram(suite: Suite, result: Result, name: str, job: Job) -> Done:
    """The routing is traced after the timed job, because tracing stops the GPU in every layer."""
    model, trace = suite.models[name], suite.rig.scratch / "trace"
    traced = job == MOE and model.routing and "routing" not in suite.skip
    with loaded(suite.rig, "all in VRAM", suite.store.path_of(model)) as run:
        done = run(job)
        show_speeds(result, "All in VRAM", done)
        if traced:
            with result.catching("the routing"):
                run(replace(recency.TRACED, trace=str(trace)))
                found = recency.measure(model, trace)
                text = f"{found}; published: {recency.PUBLISHED[model.architecture]}"
                result.figure("Routing", text, **asdict(found))
    return done


def _time_peers(
    suite: Suite, result: Result, name: str, job: Job, native: Done, shim: Done
) -> tuple[list[Peer], list[Peer]]:
    """The runs with llama.cpp's expert cache, and those with its offload."""
    path, weights = suite.model(name)
    peaks = (native.peak_vram, shim.peak_vram)
    cached: list[Peer] = []
    offloaded: list[Peer] = []
    if weights.is_moe and suite.rig.llama.has_expert_cache and "cache" not in suite.skip:
        with result.catching("llama.cpp's cache"):
            # One at a time, so that a failure late in the search leaves the runs before it.
            for run in peer.time_cache(suite.rig, path, weights, job, *peaks):
                cached.append(run)
    if cached and job == MOE:
        best = peer.best(cached, "decode").job
        scratch = peer.room_for_cache(weights, *peaks) - best.cache
        suite.tuned[name] = peer.Tuning(scratch, best.cpu_share, best.threads)
    if "offload" not in suite.skip:
        with result.catching("llama.cpp's offload"):
            offloaded = peer.time_offload(suite.rig, path, weights, job, *peaks)
    for peers in filter(None, (cached, offloaded)):
        show_peers(result, peers)
    return cached, offloaded


def _headline(title: str, test: str, runs: tuple[Done, Done], peers: Sequence[Peer]) -> Headline:
    native, shim = runs
    same = not difference(native.output, shim.output)
    row = Headline(
        title.format(test.replace("-", " ")), native.speeds[test].mean, shim.speeds[test].mean, same
    )
    if not peers:
        return row
    best = peer.best(peers, test)
    return replace(row, peer=best.done.speeds[test].mean, flags=best.flags)


def _show_plan(
    suite: Suite,
    result: Result,
    model: Path,
    job: Job,
    run: tuple[Done, Stats],
    offloaded: Sequence[Peer],
) -> None:
    shim, stats = run
    plan = plan_cases.ask_plan(suite, model, job, suite.budget())
    plan_cases.show_ours(result, plan, job, shim.speeds["decode"].mean, stats)
    if offloaded:
        plan_cases.show_peer(result, plan, job, fastest(offloaded).speeds["decode"].mean)


def three_ways(suite: Suite, result: Result, name: str, job: Job, title: str) -> None:
    """Under GreenBoost, all in VRAM, and in llama.cpp's own ways. `title` has {} for the test."""
    rig = suite.rig
    if "peer" not in suite.skip:
        rig.llama.require_vector_cpu()
    model, weights = suite.model(name)
    rig.card.require_room(weights.gpu + job.context * weights.kv_token)
    budget = suite.budget()

    # Next to the run that it bounds, because a shared host's link varies.
    link = rig.card.link_speed()
    shim, stats = run_shim(rig, model, job, Settings(vram=budget))
    show_speeds(result, f"GreenBoost in {size_text(budget)}", shim)
    check_fast_path(result, "Fast path used", weights.is_moe, stats, prompt=bool(job.prompt))
    result.check("Budget kept", stats.peak_vram <= budget, size_text(stats.peak_vram))
    if weights.is_moe and job.steps:
        _show_cache(result, stats)

    native = _all_in_vram(suite, result, name, job)
    check_same(result, native.output, shim.output, stats)
    context = shim.peak_vram - stats.peak_vram
    overflow = limits.overflow(native.peak_vram, context, sum(weights.experts), budget)
    for test, speed in shim.speeds.items():
        show_limit(result, test, speed.mean, _step(job, test, native, overflow, stats), link)

    skipped = "peer" in suite.skip
    cached, offloaded = ([], []) if skipped else _time_peers(suite, result, name, job, native, shim)
    if peers := cached + offloaded:
        show_ratios(result, "GreenBoost over llama.cpp's best", shim, fastest(peers), "{:.2f}x")
    result.headlines += [_headline(title, test, (native, shim), peers) for test in shim.speeds]
    if job.steps and "plan" not in suite.skip:
        _show_plan(suite, result, model, job, (shim, stats), offloaded)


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
        title = f"A model that fits, {test}"
        result.headlines.append(Headline(title, without, with_shim, not found, without))


def small_ram_speed(suite: Suite, result: Result, name: str) -> None:
    model, _ = suite.model(name)
    ram = suite.scaled(DESKTOP_RAM)
    done, stats = run_shim(suite.rig, model, MOE, Settings(vram=suite.budget(), ram=ram))
    show_speeds(result, f"GreenBoost with {size_text(ram)} of RAM", done)
    _show_cache(result, stats)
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
