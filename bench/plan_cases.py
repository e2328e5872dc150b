"""The cost model against measurement, and llama-server when it is given no flags."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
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
WARM_TOKENS = 4
PROMPT = 512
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


def unsampled(plan: Any, speed: float) -> float:
    """A plan is for a server. The benchmark's own program is told its tokens, and samples none."""
    return 1 / (1 / speed - float(plan["sampling_seconds"]))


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
    _show(result, "GreenBoost", unsampled(plan, ours["tokens_per_second"]), measured)
    if ours["hit_rates"]:
        planned = unsampled(plan, speed_at(ours["hit_rates"], stats.hit_rate))
        _show(result, "GreenBoost at the measured hit rate", planned, measured)


def show_peer(result: Result, plan: Any, job: Job, measured: float) -> None:
    planned = unsampled(plan, _side(plan, job, "engine")["tokens_per_second"])
    _show(result, "llama.cpp's offload", planned, measured)


@dataclass(frozen=True)
class Answered:
    prompt: float  # tokens a second
    decode: float
    aside: bool
    spilled: int


def _serve(suite: Suite, model: Path, tokens: int, settings: Settings | None) -> Answered:
    """The first request warms up. The second has other tokens of the story, and one fewer."""
    rounds = (range(PROMPT), WARM_TOKENS), (range(PROMPT + 1, 2 * PROMPT), tokens)
    with serving(suite.rig, model, settings, XDG_CACHE_HOME=str(suite.rig.scratch)) as server:
        for prompt, count in rounds:
            request = {"prompt": list(prompt), "n_predict": count, "seed": 1, "ignore_eos": True}
            timings = server.client.ask("/completion", request)["timings"]
        aside = server.child.has_said(ASIDE)
    spilled = read_stats(server.stats).peak_ram if server.stats else 0
    return Answered(timings["prompt_per_second"], timings["predicted_per_second"], aside, spilled)


def _show_gain(result: Result, label: str, ours: Answered, alone: Answered) -> None:
    prompt, decode = ours.prompt / alone.prompt, ours.decode / alone.decode
    text = f"prompt {ours.prompt:.0f} tokens/s, **{prompt:.2f}x**; "
    text += f"decode {ours.decode:.1f}, **{decode:.2f}x**" + "; standing aside" * ours.aside
    result.figure(label, text, **asdict(ours), prompt_ratio=prompt, ratio=decode)


def defaults(suite: Suite, result: Result, name: str) -> None:
    """Another process holds the rest of the card, so neither side needs a flag."""
    result.skipped = why_no_server(suite.rig)
    if result.skipped:
        return
    suite.rig.llama.require_vector_cpu()
    model, weights = suite.model(name)
    serve = partial(_serve, suite, model, MOE_TOKENS if weights.is_moe else DENSE_TOKENS)

    with suite.rig.card.held_except(suite.budget(suite.scaled(CARD))):
        alone = serve(None)
        text = f"prompt {alone.prompt:.0f} tokens/s; decode {alone.decode:.1f}"
        result.figure("Without GreenBoost", text, prompt=alone.prompt, decode=alone.decode)
        ours = serve(Settings(report=None))
        _show_gain(result, "Default settings", ours, alone)
        result.check("Spilled, unless it stood aside", ours.aside != bool(ours.spilled))
        # A desktop's owner will see a dense model left to llama.cpp, so that is always timed.
        if not weights.is_moe and not ours.aside:
            ours = serve(Settings(report=None, link_speed=SLOW_LINK))
            _show_gain(result, f"`--link-speed {SLOW_LINK}`", ours, alone)
            result.check("Stood aside, and spilled nothing", ours.aside and not ours.spilled)
