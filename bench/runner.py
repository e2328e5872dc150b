"""The table of cases, and the loop that runs them."""

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench import (
    cache_case,
    context_cases,
    disk_case,
    host,
    logits_cases,
    ollama_cases,
    plan_cases,
    rival_case,
    speed_cases,
    torch_case,
)
from bench.jobs import Job
from bench.report import Result, markdown, progress, write_json
from bench.suite import Suite


@dataclass(frozen=True)
class Case:
    name: str
    run: Callable[..., None]  # takes the suite, the result and the names of the models
    models: tuple[str, ...]
    summary: str


def _three_ways(name: str, model: str, job: Job, summary: str) -> Case:
    return Case(name, partial(speed_cases.three_ways, job=job), (model,), f"speed: {summary}")


# The quick ones first. Those that share a model are together, so that it is written once.
CASES = (
    Case("text", logits_cases.text, (), "a trained model, mostly spilled, says the same"),
    Case("disk-types", disk_case.for_cublas, ("for-cublas",), "logits of IQ1_M and F16, on disk"),
    Case(
        "ollama-reloads",
        ollama_cases.reloads,
        ("moe-quarter", "dense-quarter"),
        "ollama loads two models in turn, ten times",
    ),
    Case("overfull", context_cases.overfull, ("moe-quarter",), "a KV cache of twice the VRAM"),
    Case("fits", speed_cases.fits, ("moe-quarter",), "the shim's cost when nothing spills"),
    _three_ways("moe-skewed", "moe-skewed", speed_cases.MOE, "a prompt, and decode"),
    _three_ways(
        "moe-long-prompt",
        "moe-skewed",
        Job(4096, prompt=4096, micro_batch=4096, rounds=2),
        "4,096 tokens in one micro-batch",
    ),
    _three_ways("moe-parallel", "moe-skewed", Job(2048, sequences=4, steps=32), "4 sequences"),
    _three_ways("moe-32k", "moe-skewed", Job(32768, 32256, steps=48), "a full context"),
    _three_ways(
        "moe-128k", "moe-skewed", Job(131072, 130560, steps=48, rounds=2), "a full context"
    ),
    Case("reserved", context_cases.reserved, ("moe-skewed",), "a long context, mostly empty"),
    Case("small-ram", logits_cases.small_ram, ("moe-skewed",), "logits with --ram 23G"),
    Case("small-ram-speed", speed_cases.small_ram_speed, ("moe-skewed",), "speed with --ram 23G"),
    Case(
        "busy-card",
        logits_cases.busy_card,
        ("moe-skewed",),
        "logits under a bare LD_PRELOAD, with all but 12 GiB of the card taken",
    ),
    Case("moe-rival", rival_case.rival, ("moe-skewed",), "another program takes 2 GiB, and exits"),
    Case("ollama", ollama_cases.speed, ("moe-skewed",), "speed: decode, against its own offload"),
    Case("moe-defaults", plan_cases.defaults, ("moe-skewed",), "speed: llama-server, no flags"),
    Case("moe-memfd", speed_cases.backends, ("moe-skewed",), "--backend memfd against driver"),
    Case("moe-disk", disk_case.half_on_disk, ("moe-skewed",), "half of the model on disk"),
    _three_ways("moe-uniform", "moe-uniform", speed_cases.MOE, "a prompt, and decode"),
    _three_ways("dense", "dense", speed_cases.DENSE, "a prompt, and decode"),
    _three_ways("dense-parallel", "dense", Job(2048, sequences=8, steps=8), "8 sequences"),
    Case("dense-rival", rival_case.rival, ("dense",), "another program takes 2 GiB, and exits"),
    Case("dense-defaults", plan_cases.defaults, ("dense",), "speed: llama-server, no flags"),
    Case("dense-memfd", speed_cases.backends, ("dense",), "--backend memfd against driver"),
    Case("dense-disk", disk_case.half_on_disk, ("dense",), "half of the model on disk"),
    Case("pytorch", torch_case.three_ways, (), "speed: a prompt and decode, against accelerate"),
    Case("ram-cache", cache_case.against_offloading, (), "speed: transformers' KV cache in RAM"),
)


def _describe(suite: Suite) -> Result:
    setup = Result("setup")
    setup.figure("GPU", suite.rig.card.description)
    link = suite.rig.card.link_speed()
    setup.figure("Link", str(link), link=link.best, mean=link.mean)
    features = ", ".join(suite.rig.llama.vector_features) or "no vector instructions"
    setup.figure("CPU backend", f"{host.processors()} processors, {features}")
    setup.figure("Scale", f"{suite.scale:g}", scale=suite.scale)
    return setup


def _remove_unneeded(suite: Suite, done: Case, later: list[Case]) -> None:
    needed = {suite.models[name].family for case in later for name in case.models}
    for name in done.models:
        if suite.models[name].family not in needed:
            suite.store.remove(suite.models[name])


def run_cases(suite: Suite, names: Collection[str], keep: bool, json_path: Path | None) -> bool:
    """Runs the named cases, or all of them, and prints the table. True if none failed."""
    pending = [case for case in CASES if not names or case.name in names]
    setup = _describe(suite)
    results: list[Result] = []
    while pending:
        case = pending.pop(0)
        result = Result(case.name)
        results.append(result)
        progress(case.name)
        start = time.monotonic()
        try:
            with result.catching(case.name):
                case.run(suite, result, *case.models)
        except KeyboardInterrupt:
            result.fail(f"{case.name}: interrupted")
            results += [Result(later.name, skipped="interrupted") for later in pending]
            pending = []
        result.seconds = time.monotonic() - start
        progress(f"{case.name} {result.status}, {result.seconds:.0f} s")
        if not keep:
            _remove_unneeded(suite, case, pending)
        # After every case, so that a run which is killed leaves what it had.
        if json_path:
            write_json(json_path, setup, results)

    print(f"\n{markdown(setup, results)}", flush=True)
    return all(result.status != "failed" for result in results)
