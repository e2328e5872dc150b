"""The table of cases, and the loop that runs them."""

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path

from bench import (
    cache_case,
    context_cases,
    disk_case,
    file_case,
    host,
    logits_cases,
    ollama_cases,
    plan_cases,
    rival_case,
    server_case,
    speed_cases,
    torch_case,
    torch_job_cases,
    verdict_cases,
)
from bench.comparisons import Comparison, compare
from bench.jobs import Job
from bench.report import Result, markdown, progress, write_json
from bench.suite import FULL_BUDGET, SMALL_BUDGET, Suite


@dataclass(frozen=True)
class Case:
    name: str
    # A function takes the suite, the result and the names of the models.
    run: Callable[..., None] | Comparison
    models: tuple[str, ...]
    summary: str


def _three_ways(
    name: str, model: str, job: Job, title: str, summary: str, budget: int = FULL_BUDGET
) -> Case:
    return Case(name, Comparison(job, title, budget), (model,), f"speed: {summary}")


# As many tokens as in speed_cases.MOE, four at a time.
DRAFTS = Job(1024, drafted=3, warm=32, steps=32)
SEQUENCES = Job(2048, sequences=4, warm=32, steps=32)
LONG_PROMPT = Job(4096, prompt=4096, micro_batch=4096, rounds=2)
DRAFTS_SUMMARY = "4 tokens of one sequence a step, as in speculation"


# The main rows of the first table in docs/performance.md, which are run unless others are named.
HEADLINE = ("fits", "moe", "moe-server", "hybrid", "dense")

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
    Case("verdicts", verdict_cases.verdicts, ("moe-quarter",), "plan and run, by command line"),
    Case("fits", speed_cases.fits, ("moe-quarter",), "the shim's cost when nothing spills"),
    _three_ways("moe", "moe", speed_cases.MOE, "MoE {}", "a prompt, and decode"),
    Case("moe-server", server_case.llama_server, ("moe",), "speed and answers: llama-server"),
    _three_ways(
        "moe-uniform",
        "moe",
        replace(speed_cases.MOE, story=0),
        "MoE {}, no recency",
        "tokens in no order",
    ),
    _three_ways(
        "moe-long-prompt",
        "moe",
        LONG_PROMPT,
        "MoE {}, 4,096 tokens",
        "4,096 tokens in one micro-batch",
    ),
    _three_ways("moe-drafts", "moe", DRAFTS, "MoE {}, 4 tokens a step", DRAFTS_SUMMARY),
    _three_ways("moe-parallel", "moe", SEQUENCES, "MoE {}, 4 sequences", "4 sequences"),
    _three_ways(
        "moe-32k",
        "moe",
        Job(32768, 32256, warm=128, steps=48),
        "MoE {}, 32k filled",
        "a full context",
    ),
    _three_ways(
        "moe-128k",
        "moe",
        Job(131072, 130560, steps=48, rounds=2),
        "MoE {}, 128k filled",
        "a full context",
    ),
    Case("reserved", context_cases.reserved, ("moe",), "a long context, mostly empty"),
    Case("small-ram", logits_cases.small_ram, ("moe",), "logits with --ram 23G"),
    Case("small-ram-speed", speed_cases.small_ram_speed, ("moe",), "speed with --ram 23G"),
    Case(
        "busy-card",
        logits_cases.busy_card,
        ("moe",),
        "logits under a bare LD_PRELOAD, with all but 12 GiB of the card taken",
    ),
    Case("moe-rival", rival_case.rival, ("moe",), "another program takes 2 GiB, and exits"),
    Case("ollama", ollama_cases.speed, ("moe",), "speed: decode, against its own offload"),
    Case("moe-defaults", plan_cases.defaults, ("moe",), "speed: llama-server, no flags"),
    Case("moe-compare", verdict_cases.compare, ("moe",), "greenboost compare, against the plan"),
    Case("moe-memfd", speed_cases.backends, ("moe",), "--backend memfd against driver"),
    Case("moe-disk", disk_case.half_on_disk, ("moe",), "half of the model on disk"),
    Case("moe-start", file_case.start, ("moe",), "llama-server: time to the first token"),
    Case("moe-26g", file_case.short_of_ram, ("moe",), "llama-server in 26 GiB of RAM, no flags"),
    Case("moe-file", file_case.larger_than_memory, ("moe",), "1.5 times VRAM and RAM, no flags"),
    _three_ways("hybrid", "hybrid", speed_cases.MOE, "Hybrid MoE {}", "a prompt, and decode"),
    Case("hybrid-defaults", plan_cases.defaults, ("hybrid",), "speed: llama-server, no flags"),
    Case("hybrid-compare", verdict_cases.compare, ("hybrid",), "greenboost compare"),
    _three_ways(
        "hybrid-8g",
        "hybrid",
        replace(speed_cases.MOE, repeated=0),
        "Hybrid MoE {}, 8 GB card",
        "the same with --vram 7.5G",
        SMALL_BUDGET,
    ),
    _three_ways(
        "hybrid-drafts", "hybrid", DRAFTS, "Hybrid MoE {}, 4 tokens a step", DRAFTS_SUMMARY
    ),
    _three_ways(
        "hybrid-parallel", "hybrid", SEQUENCES, "Hybrid MoE {}, 4 sequences", "4 sequences"
    ),
    _three_ways(
        "hybrid-long-prompt",
        "hybrid",
        LONG_PROMPT,
        "Hybrid MoE {}, 4,096 tokens",
        "4,096 tokens in one micro-batch",
    ),
    _three_ways(
        "hybrid-64k",
        "hybrid",
        Job(65536, 65024, warm=128, steps=96),
        "Hybrid MoE {}, 64k filled",
        "a full context",
    ),
    _three_ways(
        "hybrid-chat",
        "hybrid",
        Job(2304, turn=512, warm=128, steps=64),
        "Hybrid MoE {}, after a prompt",
        "the first 64 tokens of each reply in a chat",
    ),
    _three_ways(
        "dense-hybrid-drafts",
        "dense-hybrid",
        Job(512, drafted=3, warm=4, steps=12),
        "Dense hybrid {}, 4 tokens a step",
        DRAFTS_SUMMARY,
    ),
    Case(
        "dense-hybrid-defaults",
        plan_cases.defaults,
        ("dense-hybrid",),
        "speed: llama-server, no flags",
    ),
    _three_ways("dense", "dense", speed_cases.DENSE, "Dense {}", "a prompt, and decode"),
    _three_ways(
        "dense-parallel",
        "dense",
        Job(2048, sequences=8, steps=8),
        "Dense {}, 8 sequences",
        "8 sequences",
    ),
    Case("dense-rival", rival_case.rival, ("dense",), "another program takes 2 GiB, and exits"),
    Case("dense-compare", verdict_cases.compare, ("dense",), "greenboost compare"),
    Case("dense-defaults", plan_cases.defaults, ("dense",), "speed: llama-server, no flags"),
    Case("dense-memfd", speed_cases.backends, ("dense",), "--backend memfd against driver"),
    Case("dense-disk", disk_case.half_on_disk, ("dense",), "half of the model on disk"),
    Case("pytorch", torch_case.three_ways, (), "speed: a prompt and decode, against accelerate"),
    Case("flux", torch_job_cases.flux, (), "Flux's step, also as a CUDA graph, against offloads"),
    Case("flux-compiled", torch_job_cases.flux_compiled, (), "the same under torch.compile"),
    Case("flux-images", torch_job_cases.flux_images, (), "three images, with T5 and the VAE"),
    Case("flux-images-4g", torch_job_cases.small_flux_images, (), "a third of Flux, in 4 GiB"),
    Case("lora", torch_job_cases.lora, (), "peft's LoRA on Qwen3 8B, loaded in two ways"),
    Case("resnet", torch_job_cases.resnet, (), "training ResNet-50, at 1.5 times the budget"),
    Case("adamw", torch_job_cases.adamw, (), "training Qwen3 1.7B, at 2.5 times the budget"),
    Case(
        "moe-generate", torch_job_cases.moe_generate, (), "transformers' MoE, at twice the budget"
    ),
    Case("pytorch-fits", torch_job_cases.fits, (), "the shim's cost in training that fits"),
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


def _together(pending: list[Case]) -> list[Case]:
    """The next case and, if it is a comparison, the model's other ones."""
    first = pending[0]
    if not isinstance(first.run, Comparison):
        return [first]
    return [c for c in pending if isinstance(c.run, Comparison) and c.models == first.models]


def _run_group(suite: Suite, group: list[Case], results: list[Result]) -> None:
    first = group[0]
    for architecture in (suite.models[name].architecture for name in first.models):
        if not suite.rig.llama.knows(architecture):
            for result in results:
                result.skipped = f"this llama.cpp has no {architecture}"
            return
    if isinstance(first.run, Comparison):
        asked = [case.run for case in group if isinstance(case.run, Comparison)]
        compare(suite, first.models[0], list(zip(asked, results, strict=True)))
    else:
        start = time.monotonic()
        try:
            first.run(suite, results[0], *first.models)
        finally:
            results[0].seconds = time.monotonic() - start


def run_cases(suite: Suite, names: Collection[str], keep: bool, json_path: Path | None) -> bool:
    """Runs the named cases, and prints the tables. True if none failed."""
    pending = [case for case in CASES if case.name in names]
    setup = _describe(suite)
    results: list[Result] = []
    while pending:
        group = _together(pending)
        pending = [case for case in pending if case not in group]
        theirs = [Result(case.name) for case in group]
        results += theirs
        # An error that is no one case's fails them all.
        shared = Result(" ".join(case.name for case in group))
        progress(shared.name)
        try:
            with shared.catching(shared.name):
                _run_group(suite, group, theirs)
        except KeyboardInterrupt:
            shared.fail(f"{shared.name}: interrupted")
            results += [Result(later.name, skipped="interrupted") for later in pending]
            pending = []
        for result in theirs:
            result.errors += shared.errors
            progress(f"{result.name} {result.status}, {result.seconds:.0f} s")
        if not keep:
            _remove_unneeded(suite, group[0], pending)
        # After every case, so that a run which is killed leaves what it had.
        if json_path:
            write_json(json_path, setup, results)

    print(f"\n{markdown(setup, results)}", flush=True)
    return all(result.status != "failed" for result in results)
