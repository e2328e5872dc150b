"""The cost model against measurement, and llama-server when it is given no flags."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bench.child import Command
from bench.jobs import Job
from bench.llama_server import serving, why_no_server
from bench.report import Result
from bench.shim import Settings, Stats, read_stats
from bench.suite import Suite
from bench.units import GIB, size_option

CARD = 12 * GIB
# In GB/s: PCIe 3, or eight lanes of PCIe 4.
SLOW_LINK = 12
# Long enough that the expert cache's cold start counts for little.
MOE_TOKENS = 256
DENSE_TOKENS = 32
ASIDE = "reporting the real size"


def ask_plan(suite: Suite, model: Path, job: Job, budget: int) -> Any:
    """With speeds measured now, because a shared host's vary."""
    argv: list[str | Path] = [suite.rig.greenboost, "plan", "--json", "--measure", model]
    argv += ["--vram", size_option(budget), "--context", str(job.context)]
    argv += ["--sequences", str(job.sequences)]
    command = Command("greenboost plan", argv, {"XDG_CACHE_HOME": str(suite.rig.scratch)})
    return json.loads(suite.rig.spawner.run(command))


def speed_at(rates: Sequence[Mapping[str, float]], hit_rate: float) -> float:
    """A step's time is about linear in the hit rate, between the two nearest that are planned."""
    pair = rates[:2] if hit_rate < rates[1]["hit_rate"] else rates[-2:]
    (low, slow), (high, fast) = ((rate["hit_rate"], 1 / rate["tokens_per_second"]) for rate in pair)
    return 1 / (slow + (fast - slow) * (hit_rate - low) / (high - low) if high > low else slow)


def _show(result: Result, label: str, planned: float, measured: float) -> None:
    error = planned / measured - 1
    text = f"{planned:.1f} tokens/s, **{error:+.0%}** of what was measured"
    result.figure(f"Plan, {label}", text, planned=planned, error=error)


def _side(plan: Any, job: Job, name: str) -> Any:
    return plan["full" if job.filled else "empty"][name]


def show_ours(result: Result, plan: Any, job: Job, measured: float, stats: Stats) -> None:
    speeds = plan["bytes_per_second"]
    text = ", ".join(f"{name} {speed / 1e9:.1f} GB/s" for name, speed in speeds.items())
    result.figure("Plan, speeds", text, **speeds)
    ours = _side(plan, job, "greenboost")
    if not ours:
        result.figure("Plan, GreenBoost", "does not fit")
        return
    _show(result, "GreenBoost", ours["tokens_per_second"], measured)
    if ours["hit_rates"]:
        planned = speed_at(ours["hit_rates"], stats.hit_rate)
        _show(result, "GreenBoost at the measured hit rate", planned, measured)


def show_peer(result: Result, plan: Any, job: Job, measured: float) -> None:
    _show(result, "llama.cpp's offload", _side(plan, job, "engine")["tokens_per_second"], measured)


def _serve(
    suite: Suite, model: Path, tokens: int, settings: Settings | None
) -> tuple[float, bool, Path | None]:
    """Decode speed, whether GreenBoost stood aside, and its stats."""
    request = {"prompt": "a model", "seed": 1, "temperature": 1, "ignore_eos": True}
    with serving(suite.rig, model, settings, XDG_CACHE_HOME=str(suite.rig.scratch)) as server:
        server.client.ask("/completion", request | {"n_predict": 4})
        timings = server.client.ask("/completion", request | {"n_predict": tokens})["timings"]
        return timings["predicted_per_second"], server.child.has_said(ASIDE), server.stats


def defaults(suite: Suite, result: Result, name: str) -> None:
    """Another process holds the rest of the card, so neither side needs a flag."""
    result.skipped = why_no_server(suite.rig)
    if result.skipped:
        return
    suite.rig.llama.require_vector_cpu()
    model, weights = suite.model(name)
    tokens = MOE_TOKENS if weights.is_moe else DENSE_TOKENS
    runs = {"Default settings": Settings(report=None)}
    if not weights.is_moe:
        runs[f"`--link-speed {SLOW_LINK}`"] = Settings(report=None, link_speed=SLOW_LINK)

    with suite.rig.card.held_except(suite.budget(suite.scaled(CARD))):
        alone, _, _ = _serve(suite, model, tokens, None)
        result.figure("Without GreenBoost", f"{alone:.1f} tokens/s", speed=alone)
        for label, settings in runs.items():
            speed, aside, stats = _serve(suite, model, tokens, settings)
            assert stats
            spilled = read_stats(stats).peak_ram
            text = f"{speed:.1f} tokens/s, **{speed / alone:.2f}x**"
            text += ", standing aside" if aside else ""
            result.figure(label, text, speed=speed, ratio=speed / alone, aside=aside)
            if settings.link_speed:
                result.check("Stood aside, and spilled nothing", aside and not spilled)
            else:
                result.check("Spilled, unless it stood aside", aside != bool(spilled))
