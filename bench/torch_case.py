"""The case that times a dense model in PyTorch, and how any of PyTorch's cases starts."""

import os
import sys
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

from bench import limits, torch_shape
from bench.child import Command
from bench.jobs import run_timed
from bench.report import Result
from bench.shim import Settings, read_stats
from bench.speed_cases import show_limit, show_ratios, show_speeds
from bench.suite import Suite, check_fast_path, check_same
from bench.units import size_text

PACKAGES = ("torch", "transformers", "accelerate")
PROMPT = 2048
STEPS = 4
ROUNDS = 2


def why_no_packages(packages: Iterable[str]) -> str:
    """The reason to skip a case that needs them; empty if there is none."""
    missing = [name for name in packages if not find_spec(name)]
    return f"needs {', '.join(missing)}" if missing else ""


def python_command(label: str, module: str, *arguments: object) -> Command:
    """The libraries may be on this process's PYTHONPATH, so that is kept."""
    argv = [sys.executable, "-m", module, *map(str, arguments)]
    places = (str(Path(__file__).parent.parent), os.environ.get("PYTHONPATH"))
    return Command(f"PyTorch, {label}", argv, {"PYTHONPATH": os.pathsep.join(filter(None, places))})


def _command(label: str, *numbers: int) -> Command:
    return python_command(label, "bench.torch_timed", *numbers)


def three_ways(suite: Suite, result: Result) -> None:
    result.skipped = why_no_packages(PACKAGES)
    if result.skipped:
        return
    rig, budget = suite.rig, suite.budget()
    layers = max(1, round(torch_shape.LAYERS * suite.scale))

    link = rig.card.link_speed()
    command = _command("GreenBoost", layers, PROMPT, STEPS, ROUNDS)
    command, stats_file = rig.under_shim(command, Settings(vram=budget))
    shim = run_timed(rig, command)
    stats = read_stats(stats_file)
    show_speeds(result, f"GreenBoost in {size_text(budget)}", shim)
    check_fast_path(result, "Fast path used", False, stats)
    result.check("Budget kept", stats.peak_vram <= budget, size_text(stats.peak_vram))

    native = run_timed(rig, _command("all in VRAM", layers, PROMPT, STEPS, ROUNDS))
    show_speeds(result, "All in VRAM", native)
    check_same(result, native.output, shim.output, stats)
    context = shim.peak_vram - stats.peak_vram
    overflow = limits.overflow(native.peak_vram, context, torch_shape.EMBEDDING_BYTES, budget)
    for test, tokens in (("prompt", PROMPT), ("decode", 1)):
        step = limits.Step(tokens, overflow)
        show_limit(result, test, shim.speeds[test].mean, step, link)

    if "peer" in suite.skip:
        result.figure("accelerate", "skipped")
        return
    # It is slow, and has nothing to warm. The budget is for its weights alone.
    peer = run_timed(rig, _command("accelerate", layers, PROMPT, 1, 1, budget))
    show_speeds(result, 'accelerate, `device_map="auto"`', peer)
    show_ratios(result, "GreenBoost over accelerate", shim, peer, "{:.2f}x")
