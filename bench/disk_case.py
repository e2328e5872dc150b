"""Models that are larger than VRAM and RAM together, with the rest on disk."""

from pathlib import Path

from bench import disk, ram_limit
from bench.digests import Subject
from bench.jobs import Done, Job, Loader, run_native, run_shim
from bench.logits_cases import small_budget
from bench.peer import Task, time_offload
from bench.report import Result
from bench.shim import Settings
from bench.speed_cases import fastest, show_peers, show_ratios, show_speeds
from bench.suite import Suite, check_fast_path, check_same, graphs_on_and_off
from bench.units import MIB, size_text
from bench.weights import Weights

NO_DISK = "give a directory on a fast disk with --disk DIR"
MOE = Job(512, prompt=512, steps=64, rounds=1, mapped=1)
# Each step reads half of the model.
DENSE = Job(512, steps=3, rounds=1, mapped=1)
# What the engine and CUDA take besides, which --ram does not count.
PROCESS_RAM = 1024 * MIB


def _against_paging(
    suite: Suite, result: Result, model: Path, weights: Weights, ram: int, runs: tuple[Done, Done]
) -> None:
    native, shim = runs
    label = "llama.cpp, paging the same file"
    if "peer" in suite.skip:
        result.figure(label, "skipped")
        return
    with ram_limit.limited_to(ram + PROCESS_RAM) as limiter:
        if not limiter:
            result.figure(label, "skipped: its RAM cannot be limited")
            return
        suite.rig.llama.require_vector_cpu()
        disk.drop_from_cache(model)
        task = Task(model, weights, MOE, native.peak_vram, shim.peak_vram)
        with Loader(suite.rig) as loader:
            peers = time_offload(loader, task, prefix=limiter)
    show_peers(result, peers, label)
    show_ratios(result, "GreenBoost over llama.cpp's paging", shim, fastest(peers), "{:.2f}x")


def half_on_disk(suite: Suite, result: Result, name: str) -> None:
    if not suite.disk:
        result.skipped = NO_DISK
        return
    source, weights = suite.model(name)
    job = MOE if weights.is_moe else DENSE
    ram = weights.gpu // 4 // MIB * MIB + MIB
    settings = Settings(vram=suite.budget(ram), ram=ram, disk=suite.disk)
    suite.rig.card.require_room(weights.gpu)
    native = run_native(suite.rig, source, job)

    with disk.cold_copy(source, suite.disk) as model:
        speed = disk.read_speed(model)
        shim, stats = run_shim(suite.rig, model, job, settings)
        show_speeds(result, f"GreenBoost with {size_text(ram)} of RAM", shim)
        check_same(result, native.output, shim.output, stats)
        check_fast_path(result, "Fast path used", weights.is_moe, stats)
        text = f"{size_text(stats.peak_disk)}, of which {size_text(stats.disk_written)} was written"
        result.check("Disk used", stats.peak_disk > 0, text)
        result.check("RAM limit kept", stats.peak_ram <= ram, size_text(stats.peak_ram))
        if weights.is_moe:
            text = f"{size_text(stats.disk_read)}, from a disk that gives {speed / 1e9:.2f} GB/s"
            result.figure("Read in all", text, bytes=stats.disk_read, speed=speed)
            _against_paging(suite, result, model, weights, ram, (native, shim))
            return
    # A step reads at least what the cache cannot hold.
    rate = (stats.peak_disk - stats.disk_cache) * shim.speeds["decode"].mean
    text = f"**{rate / speed:.1%}** of {speed / 1e9:.2f} GB/s"
    result.figure("Share of the disk's speed", text, share=rate / speed, speed=speed)


def for_cublas(suite: Suite, result: Result, name: str) -> None:
    """The RAM has room for the largest layer, and little more."""
    if not suite.disk:
        result.skipped = NO_DISK
        return
    model, weights = suite.model(name)
    budget = suite.budget(small_budget(weights, tokens=1.5))
    settings = Settings(vram=budget, ram=max(weights.layers) + 64 * MIB, disk=suite.disk)
    subject = Subject(model, weights.gpu)
    _, outcomes = suite.check_logits(result, subject, graphs_on_and_off(settings))
    on_disk = min(outcome.stats.peak_disk for outcome in outcomes)
    result.check("Disk used", on_disk > 0, size_text(on_disk))
