"""The cases that time diffusion, training and generation in PyTorch, from bench/torch_jobs."""

import statistics
from dataclasses import dataclass, field, replace

from bench import BenchError
from bench.child import Command
from bench.digests import Output, difference
from bench.jobs import Meter
from bench.report import Result
from bench.shim import Settings, Stats, read_stats
from bench.suite import Suite, check_same
from bench.torch_case import python_command, why_no_packages
from bench.units import GIB, MIB, size_text

FLUX = ("torch", "transformers", "diffusers")
QWEN = ("torch", "transformers")
RESNET = ("torch", "torchvision")
# A third of Flux has 7.3 GiB.
SMALL_FLUX, SMALL_FLUX_BUDGET = 1 / 3, 4 * GIB
# The larger batch takes about 1.5 times what a 12 GB card has, and the smaller half of it.
LARGE_BATCH, FITTING_BATCH = 384, 128
# A job that fits is fast, and its ratio has to be good to within a percent.
FITTING_STEPS = 60
# The peers' RAM is then pinned several times as fast. Their steps are the same.
QUICK_PINNING = "pinned_use_cuda_host_register:True,pinned_num_register_threads:8"
SAME = "Results match"


@dataclass
class Run:
    """What a job has printed, as torch_jobs/timing.py describes it."""

    steady: dict[str, list[float]] = field(default_factory=dict)  # seconds, by test
    warm_up: dict[str, list[float]] = field(default_factory=dict)
    digests: dict[str, list[str]] = field(default_factory=dict)
    unfit: list[str] = field(default_factory=list)
    tensors: int = 0  # bytes, at their peak

    def seconds(self, test: str) -> float:
        return statistics.mean(self.steady[test])

    def __str__(self) -> str:
        times = (f"{test} {self.seconds(test):.3f} s" for test in self.steady)
        return ", ".join([*times, *(f"{test} does not fit" for test in self.unfit)])

    @property
    def output(self) -> Output:
        numbered = ((test, enumerate(found, 1)) for test, found in self.digests.items())
        return Output([f"{test} {at}: {digest}" for test, rows in numbered for at, digest in rows])


def parse_run(output: str) -> Run:
    run = Run()
    for line in output.splitlines():
        match line.split():
            case ["step" | "warm-up" as kind, test, seconds, digest]:
                times = run.steady if kind == "step" else run.warm_up
                times.setdefault(test, []).append(float(seconds))
                run.digests.setdefault(test, []).append(digest)
            case ["result", name, digest]:
                run.digests[name] = [digest]
            case ["unfit", test]:
                run.unfit.append(test)
            case ["peak", size]:
                run.tensors = int(size)
    if not run.steady or not run.tensors:
        raise BenchError("the job printed no steps, or no peak")
    return run


def _job(program: str, job: str, *numbers: float) -> Command:
    return python_command(f"{program} {job}", f"bench.torch_jobs.{program}", job, *numbers)


def _run(suite: Suite, result: Result, label: str, command: Command) -> Run:
    meter = Meter(suite.rig)
    run = parse_run(suite.rig.spawner.run(command, meter.sample))
    vram = meter.take_peak()
    text = f"{run}; peak VRAM {size_text(vram)}"
    result.figure(label, text, seconds=run.steady, warm_up=run.warm_up, peak_vram=vram)
    return run


def _native(suite: Suite, result: Result, command: Command) -> Run:
    return _run(suite, result, "All in VRAM", command)


def _shimmed(
    suite: Suite, result: Result, label: str, command: Command, budget: int | None
) -> tuple[Run, Stats]:
    command, stats = suite.rig.under_shim(command, Settings(vram=budget))
    return _run(suite, result, label, command), read_stats(stats)


def _spilling(
    suite: Suite, result: Result, command: Command, native: Run, budget: int, way: str = ""
) -> Run:
    """`way` ends each label, in a case that runs GreenBoost more than once."""
    label = f"GreenBoost in {size_text(budget)}, for {size_text(native.tensors)}{way}"
    ours, stats = _shimmed(suite, result, label, command, budget)
    check_same(result, native.output, ours.output, stats, SAME + way)
    result.check(f"Budget kept{way}", stats.peak_vram <= budget, size_text(stats.peak_vram))
    shares = {test: native.seconds(test) / ours.seconds(test) for test in ours.steady}
    text = ", ".join(f"{test} **{share:.1%}**" for test, share in shares.items())
    result.figure(f"Share of all in VRAM{way}", text, **shares)
    return ours


def _both(suite: Suite, result: Result, command: Command, budget: int) -> tuple[Run, Run]:
    native = _native(suite, result, command)
    return native, _spilling(suite, result, command, native, budget)


def _show_share(result: Result, label: str, run: Run, test: str, of: str) -> None:
    share = run.seconds(of) / run.seconds(test)
    result.figure(label, f"**{share:.1%}**", share=share)


def _against_offloads(suite: Suite, result: Result, native: Run, ours: Run) -> None:
    command = _job("flux_peers", "offloads", suite.scale, suite.budget())
    command = replace(command, env={**command.env, "PYTORCH_CUDA_ALLOC_CONF": QUICK_PINNING})
    # Their peak is that of making the weights, after which PyTorch holds them to the budget.
    peers = parse_run(suite.rig.spawner.run(command))
    result.figure(f"Offloads in {size_text(suite.budget())}", str(peers), seconds=peers.steady)
    right = native.digests["eager"]
    wrong = [peer for peer, found in peers.digests.items() if found != right[: len(found)]]
    result.check("The offloads' results match", not wrong, ", ".join(wrong))
    best = min(peers.steady, key=peers.seconds)
    ratio = peers.seconds(best) / ours.seconds("eager")
    result.figure("GreenBoost over the fastest offload", f"**{ratio:.2f}x** {best}", ratio=ratio)


def flux(suite: Suite, result: Result) -> None:
    result.skipped = why_no_packages(FLUX)
    if result.skipped:
        return
    native, ours = _both(suite, result, _job("flux", "steps", suite.scale), suite.budget())
    _show_share(result, "A CUDA graph, share of eager", ours, "graph", "eager")
    if "peer" in suite.skip:
        result.figure("Offloads", "skipped")
    else:
        _against_offloads(suite, result, native, ours)


def flux_compiled(suite: Suite, result: Result) -> None:
    result.skipped = why_no_packages(FLUX)
    if not result.skipped:
        _, ours = _both(suite, result, _job("flux", "compiled", suite.scale), suite.budget())
        _show_share(result, "Compiled, share of eager", ours, "compiled", "eager")


def _images(suite: Suite, result: Result, share: float, budget: int) -> None:
    result.skipped = why_no_packages(FLUX)
    if not result.skipped:
        command = _job("flux", "images", share * suite.scale, suite.scale)
        _, ours = _both(suite, result, command, budget)
        _show_share(result, "Later images, share of the first", ours, "later-images", "first-image")
        # The first image also loads kernels, which makes the others look fast.
        share = statistics.median(ours.steady["first-image"]) / ours.seconds("later-images")
        result.figure("Later images, share of its median step", f"**{share:.1%}**", share=share)


def flux_images(suite: Suite, result: Result) -> None:
    _images(suite, result, 1, suite.budget())


def small_flux_images(suite: Suite, result: Result) -> None:
    _images(suite, result, SMALL_FLUX, suite.budget(suite.scaled(SMALL_FLUX_BUDGET)))


def lora(suite: Suite, result: Result) -> None:
    result.skipped = why_no_packages((*QWEN, "peft"))
    if result.skipped:
        return
    native = _native(suite, result, _job("qwen", "lora", suite.scale, 0))
    for in_one_block, way in enumerate((', as `.to("cuda")`', ', as `device_map="cuda"`')):
        with result.catching(f"GreenBoost{way}"):
            command = _job("qwen", "lora", suite.scale, in_one_block)
            _spilling(suite, result, command, native, suite.budget(), way)


def _times_the_budget(
    suite: Suite, result: Result, packages: tuple[str, ...], command: Command, excess: float
) -> None:
    """The budget follows from the peak that the job has all in VRAM."""
    result.skipped = why_no_packages(packages)
    if not result.skipped:
        native = _native(suite, result, command)
        budget = suite.budget(int(native.tensors / excess) // MIB * MIB)
        _spilling(suite, result, command, native, budget)


def resnet(suite: Suite, result: Result) -> None:
    command = _job("resnet", "train", suite.scale, LARGE_BATCH)
    _times_the_budget(suite, result, RESNET, command, 1.5)


def adamw(suite: Suite, result: Result) -> None:
    _times_the_budget(suite, result, QWEN, _job("qwen", "adamw", suite.scale), 2.5)


def moe_generate(suite: Suite, result: Result) -> None:
    _times_the_budget(suite, result, QWEN, _job("qwen", "generate", suite.scale), 2)


def fits(suite: Suite, result: Result) -> None:
    result.skipped = why_no_packages(RESNET)
    if result.skipped:
        return
    command = _job("resnet", "train", suite.scale, FITTING_BATCH, FITTING_STEPS)
    # GreenBoost's runs are between the other two, so that drift favours neither.
    native = [_native(suite, result, command)]
    shimmed = [_shimmed(suite, result, f"GreenBoost, run {n}", command, None) for n in (1, 2)]
    native.append(_run(suite, result, "All in VRAM, again", command))
    ours, spilled = [run for run, _ in shimmed], max(stats.peak_ram for _, stats in shimmed)
    result.check("Nothing spilled", not spilled, size_text(spilled) if spilled else "")
    found = max(difference(native[0].output, run.output) for run in ours)
    result.check(SAME, not found, found or f"{len(native[0].output.rows)} rows")
    without, with_shim = (
        statistics.median(seconds for run in runs for seconds in run.steady["training"])
        for runs in (native, ours)
    )
    share = without / with_shim
    result.figure("Share of native speed", f"**{share:.1%}**", share=share)
