"""The cases that run ollama."""

import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench import host, passage, peer
from bench.ollama import Ollama, serving
from bench.report import Result
from bench.shim import FAST_PATH_SAID, Settings
from bench.suite import Suite
from bench.units import MIB, size_text

NO_OLLAMA = "give ollama's program with --ollama FILE"
RELOADS = 10
OVERSIZE = 2.5
PROMPT = passage.SPELLED
TOKENS = 24
# What `greenboost run` should choose for a small card. The large one has to be told.
CONTEXT = 4096
# The driver frees a dead runner's memory a moment after ollama has let go of it.
RELEASE_SECONDS = 5
TIMED_TOKENS = 256
# The CPU has no cache to warm.
PEER_TOKENS = 48


@dataclass(frozen=True)
class Holdings:
    vram: int
    ledger_locks: int
    runners: int


def _holdings(suite: Suite, ollama: Ollama, ledger: Path) -> Holdings:
    inode = f":{os.stat(ledger).st_ino} "
    locks = sum(inode in line for line in Path("/proc/locks").read_text().splitlines())
    return Holdings(suite.rig.card.nvml.used(), locks, len(ollama.server.children()))


def _left_behind(suite: Suite, ollama: Ollama, ledger: Path, idle: int) -> str:
    """Beyond `idle` VRAM, which must be from before the server: its probes take some too."""
    deadline = time.monotonic() + RELEASE_SECONDS
    while True:
        found = _holdings(suite, ollama, ledger)
        if found.vram <= idle and not found.ledger_locks and not found.runners:
            return ""
        if time.monotonic() > deadline:
            vram = size_text(max(0, found.vram - idle))
            return f"{vram} of VRAM, {found.ledger_locks} claims, {found.runners} runners"
        time.sleep(0.05)


def _tokens(reply: Any) -> list[tuple[str, float]]:
    return [(token["token"], token["logprob"]) for token in reply["logprobs"]]


def reloads(suite: Suite, result: Result, *names: str) -> None:
    if not suite.ollama:
        result.skipped = NO_OLLAMA
        return
    rig = suite.rig
    idle = rig.card.nvml.used()
    paths = {name: suite.model(name)[0] for name in names}
    smallest = min(suite.model(name)[1].gpu for name in names)
    budget = suite.budget(int(smallest / OVERSIZE) // MIB * MIB)
    with serving(rig, suite.ollama, paths, None, OLLAMA_CONTEXT_LENGTH=str(CONTEXT)) as ollama:
        expected = {}
        for name in names:
            expected[name] = _tokens(ollama.generate(name, PROMPT, TOKENS))
            ollama.unload(name)

    ledger = rig.scratch / "ledger"
    ledger.touch()
    same, on_gpu, contexts, spilled, after, available = [], [], set(), [], [], []
    settings = Settings(vram=budget)
    with serving(rig, suite.ollama, paths, settings, GREENBOOST_LEDGER=str(ledger)) as ollama:
        for turn in range(RELOADS):
            name = names[turn % len(names)]
            found = _tokens(ollama.generate(name, PROMPT, TOKENS))
            same.append(len(found) == TOKENS and found == expected[name])
            (model,) = ollama.loaded()
            on_gpu.append(model["size_vram"] == model["size"])
            contexts.add(model["context_length"])
            spilled.append(_holdings(suite, ollama, ledger).ledger_locks > 0)
            ollama.unload(name)
            after.append(_left_behind(suite, ollama, ledger, idle))
            available.append(host.available_ram())

    def tally(label: str, outcomes: list[bool], example: str = "") -> None:
        text = f"{sum(outcomes)} of {len(outcomes)} loads" + f"; one left {example}" * bool(example)
        result.check(label, all(outcomes), text)

    result.figure("Models", f"{size_text(smallest)} or more, with {size_text(budget)} of VRAM")
    tally("Spilled", spilled)
    tally("100% GPU", on_gpu)
    tally("Same tokens and probabilities", same)
    tally("No VRAM, RAM claim or runner left", [not left for left in after], max(after))
    result.check("Default context is the small card's", contexts == {CONTEXT}, str(contexts))
    lost = available[len(names) - 1] - available[-1]
    result.figure("Available RAM, first round less last", f"{lost / MIB:.0f} MiB", bytes=lost)


@dataclass(frozen=True)
class Timed:
    tokens: list[tuple[str, float]]
    speed: float
    vram: int
    fast_path: bool


def _timed(
    suite: Suite, model: Path, idle: int, settings: Settings | None, count: int, **options: int
) -> Timed:
    """A runner is killed, and leaves no statistics, so the fast path shows only in the log."""
    env = {"OLLAMA_CONTEXT_LENGTH": str(CONTEXT), "GREENBOOST_LOG": "info"}
    assert suite.ollama
    with serving(suite.rig, suite.ollama, {"timed": model}, settings, **env) as ollama:
        tokens = _tokens(ollama.generate("timed", PROMPT, TOKENS, True, **options))
        reply = ollama.generate("timed", PROMPT[::-1], count, False, **options)
        vram = suite.rig.card.nvml.used() - idle
        fast_path = ollama.server.has_said(FAST_PATH_SAID)
        ollama.unload("timed")
    return Timed(tokens, reply["eval_count"] / reply["eval_duration"] * 1e9, vram, fast_path)


def speed(suite: Suite, result: Result, name: str) -> None:
    if not suite.ollama:
        result.skipped = NO_OLLAMA
        return

    def show(label: str, run: Timed) -> None:
        text = f"decode {run.speed:.1f} tokens/s, {size_text(run.vram)} of VRAM"
        result.figure(label, text, speed=run.speed, vram=run.vram)

    idle = suite.rig.card.nvml.used()
    model, weights = suite.model(name)
    budget = suite.budget()
    shim = _timed(suite, model, idle, Settings(vram=budget), TIMED_TOKENS)
    show(f"GreenBoost in {size_text(budget)}", shim)
    result.check("Fast path used", shim.fast_path)
    native = _timed(suite, model, idle, None, TIMED_TOKENS)
    show("All in VRAM", native)
    same = len(shim.tokens) == TOKENS and shim.tokens == native.tokens
    result.check("Same tokens and probabilities", same)
    if "peer" in suite.skip:
        result.figure("ollama's offload", "skipped")
        return

    # It offloads whole layers, and counts the output matrix as one.
    kv = CONTEXT * weights.kv_token // len(weights.layers)
    offloads = peer.offloads_within([size + kv for size in weights.layers], native.vram - shim.vram)
    for layers in range(len(weights.layers) + 1 - offloads, len(weights.layers) + 2):
        own = _timed(suite, model, idle, None, PEER_TOKENS, num_gpu=layers)
        if own.vram >= shim.vram:
            break
    show(f"ollama, `num_gpu {layers}`", own)
    ratio = shim.speed / own.speed
    result.figure("GreenBoost over ollama's offload", f"decode **{ratio:.2f}x**", decode=ratio)
