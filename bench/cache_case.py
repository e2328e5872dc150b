"""The case that times the Python package's KV cache."""

import json
import os
import sys
from pathlib import Path

from bench.child import Command
from bench.report import Result
from bench.suite import Suite
from bench.torch_case import why_no_packages
from bench.units import MIB

PACKAGES = ("torch", "transformers")
LAYERS = 28
STEPS = 16
SHORT, LONG = 4096, 32768
LABELS = {
    "default": "Default cache",
    "offloaded": "Offloaded cache",
    "ram": "`RamCache`",
    "in_place": "`RamCache`, in place",
}


def show(result: Result, output: str) -> None:
    runs = {(run["cache"], run["context"]): run for run in map(json.loads, output.splitlines())}
    for (cache, context), run in runs.items():
        text = (
            f"{run['speed']:.1f} tokens/s; besides the weights, {run['kept'] / MIB:.0f} MiB of "
            f"VRAM between steps and {run['peak'] / MIB:.0f} MiB in one"
        )
        values = {name: run[name] for name in ("speed", "kept", "peak")}
        result.figure(f"{LABELS[cache]}, {context} tokens", text, **values)

    def matches(cache: str, what: str) -> bool:
        return all(runs[cache, at][what] == runs["default", at][what] for at in (SHORT, LONG))

    result.check("Logits match", matches("ram", "digest"), f"{2 * STEPS} rows")
    result.check("Tokens match, in place", matches("in_place", "tokens"))
    growth = runs["ram", LONG]["kept"] - runs["ram", SHORT]["kept"]
    result.check("VRAM between steps is flat", growth < MIB, f"{growth} bytes more", growth=growth)
    ratio = runs["ram", LONG]["speed"] / runs["offloaded", LONG]["speed"]
    result.check("As fast as the offloaded cache", ratio >= 1, f"**{ratio:.2f}x**", ratio=ratio)


def against_offloading(suite: Suite, result: Result) -> None:
    result.skipped = why_no_packages(PACKAGES)
    if result.skipped:
        return
    numbers = (max(2, round(LAYERS * suite.scale)), STEPS, SHORT, LONG)
    argv = [sys.executable, "-m", "bench.cache_timed", *map(str, numbers)]
    path = os.pathsep.join(map(str, (suite.rig.package, Path(__file__).parent.parent)))
    show(result, suite.rig.spawner.run(Command("KV caches", argv, {"PYTHONPATH": path})))
