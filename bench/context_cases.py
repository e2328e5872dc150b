"""The cases whose KV cache is too large for VRAM."""

from bench.jobs import Job, run_native, run_shim
from bench.report import Result
from bench.shim import Settings
from bench.suite import Suite, check_fast_path, check_same
from bench.units import size_text

LONG = 131072
SHORT = 8192
IN_USE = 4096


def reserved(suite: Suite, result: Result, name: str) -> None:
    model, _ = suite.model(name)
    speeds = {}
    for context in (SHORT, LONG):
        job = Job(context, filled=IN_USE, steps=96)
        done, stats = run_shim(suite.rig, model, job, Settings(vram=suite.budget()))
        speeds[context] = speed = done.speeds["decode"].mean
        text = (
            f"{speed:.1f} tokens/s, {stats.hit_rate:.1%} hits in "
            f"{size_text(stats.cache_bytes)}, {size_text(stats.peak_ram)} of RAM"
        )
        result.figure(f"{context} reserved, {IN_USE} in use", text, speed=speed)
    ratio = speeds[LONG] / speeds[SHORT]
    result.figure("Decode, share of the short context's", f"**{ratio:.1%}**", ratio=ratio)
    check_fast_path(result, "Fast path used", True, stats)
    check_same(result, run_native(suite.rig, model, job).output, done.output, stats)


def overfull(suite: Suite, result: Result, name: str) -> None:
    model, weights = suite.model(name)
    job = Job(LONG, filled=LONG - 512, steps=8, rounds=1)
    filled = job.filled * weights.kv_token
    budget = suite.budget(filled // 2)
    done, stats = run_shim(suite.rig, model, job, Settings(vram=budget))
    text = f"{size_text(filled)} of KV cache, {size_text(stats.peak_vram)} of VRAM"
    result.check("Filled past VRAM", stats.peak_vram <= budget < filled, text)
    check_same(result, run_native(suite.rig, model, job).output, done.output, stats)
