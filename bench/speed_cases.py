"""The cases that time llama.cpp. Nothing else runs on the GPU while they do."""

import statistics
from dataclasses import asdict

from bench import limits, plan_cases
from bench.card import Link
from bench.digests import Subject
from bench.jobs import Done, Job, all_in_vram, run_native, run_shim
from bench.peer import time_peer
from bench.report import Result
from bench.shim import Settings, Stats
from bench.suite import DESKTOP_RAM, Suite, check_fast_path, check_same, graphs_on_and_off
from bench.units import size_text

# Long enough that the expert cache's cold start, which is timed too, counts for little.
MOE = Job(512, prompt=512, steps=128)
# Long enough for the prompt's scratch to leave VRAM, which is timed too.
DENSE = Job(512, prompt=512, steps=48)
# A model that fits is fast, and its ratio has to be good to within a percent.
FITS = Job(2048, prompt=512, steps=128, rounds=10)
FITS_ROUNDS = 3


def show_speeds(result: Result, label: str, done: Done) -> None:
    parts = [
        f"{test} {speed.mean:.1f} tokens/s" + (f" ({speed.threads} threads)" * bool(speed.threads))
        for test, speed in done.speeds.items()
    ]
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
    missed = stats.gathered_bytes if test == "prompt" else stats.fetched_bytes
    speed = native.speeds[test].mean
    return limits.Step(job.step_tokens(test), speed, overflow, missed / job.steps_run(test))


def three_ways(suite: Suite, result: Result, name: str, job: Job) -> None:
    """Under GreenBoost, all in VRAM, and with llama.cpp's offload."""
    rig = suite.rig
    if "peer" not in suite.skip:
        rig.llama.require_vector_cpu()
    model, weights = suite.model(name)
    rig.card.require_room(weights.gpu + job.context * weights.kv_token)
    budget = suite.budget()
    settings = Settings(vram=budget)

    # Next to the run that it bounds, because a shared host's link varies.
    link = rig.card.link_speed()
    plan = plan_cases.ask_plan(suite, model, job, budget) if job.steps else None
    shim, stats = run_shim(rig, model, job, settings)
    show_speeds(result, f"GreenBoost in {size_text(budget)}", shim)
    check_fast_path(result, "Fast path used", weights.is_moe, stats, prompt=bool(job.prompt))
    result.check("Budget kept", stats.peak_vram <= budget, size_text(stats.peak_vram))
    if weights.is_moe and job.steps:
        _show_cache(result, stats)
    if plan:
        plan_cases.show_ours(result, plan, job, shim.speeds["decode"].mean, stats)

    native = all_in_vram(rig, model, job)
    show_speeds(result, "All in VRAM", native)
    check_same(result, native.output, shim.output, stats)
    context = shim.peak_vram - stats.peak_vram
    overflow = limits.overflow(native.peak_vram, context, sum(weights.experts), budget)
    for test, speed in shim.speeds.items():
        show_limit(result, test, speed.mean, _step(job, test, native, overflow, stats), link)

    if "peer" in suite.skip:
        result.figure("llama.cpp's offload", "skipped")
    else:
        peer = time_peer(rig, model, weights, job, native.peak_vram, shim.peak_vram)
        show_speeds(result, f"llama.cpp, `{peer.flags}`", peer.done)
        show_ratios(result, "GreenBoost over llama.cpp's offload", shim, peer.done, "{:.2f}x")
        if plan:
            plan_cases.show_peer(result, plan, job, peer.done.speeds["decode"].mean)
    if job in (MOE, DENSE):
        _check_other_batches(suite, result, Subject(model, weights.gpu), settings)


def _check_other_batches(suite: Suite, result: Result, subject: Subject, how: Settings) -> None:
    if "logits" in suite.skip:
        result.figure("Logits of other batches", "skipped")
    else:
        suite.check_logits(result, subject, graphs_on_and_off(how))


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
    for test in ("prompt", "decode"):
        theirs, ours = (
            [statistics.median(done.speeds[test].samples) for done in runs]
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
    done, stats = run_shim(suite.rig, model, MOE, Settings(vram=suite.budget(), ram=ram))
    show_speeds(result, f"GreenBoost with {size_text(ram)} of RAM", done)
    _show_cache(result, stats)
    result.check("RAM limit kept", 0 < stats.peak_ram <= ram, size_text(stats.peak_ram))


def backends(suite: Suite, result: Result, name: str) -> None:
    """Registered memory, which the pool also is, beside the driver's own."""
    model, weights = suite.model(name)
    job = MOE if weights.is_moe else DENSE
    native = all_in_vram(suite.rig, model, job)
    runs = {}
    for backend in ("driver", "memfd"):
        settings = Settings(vram=suite.budget(), backend=backend)
        runs[backend], stats = run_shim(suite.rig, model, job, settings)
        show_speeds(result, f"`--backend {backend}`", runs[backend])
        check_fast_path(result, f"Fast path used, {backend}", weights.is_moe, stats)
        check_same(result, native.output, runs[backend].output, stats, f"Logits match, {backend}")
    label = "memfd, share of the driver backend's speed"
    show_ratios(result, label, runs["memfd"], runs["driver"], "{:.1%}")
    _check_other_batches(suite, result, Subject(model, weights.gpu), settings)
