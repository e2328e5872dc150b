"""Runs of the program built from timed.c, each of which gives speeds and digests."""

import functools
import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from bench import BenchError
from bench.child import Command, fields
from bench.digests import Output, parse_output
from bench.rig import Rig
from bench.shim import Settings, Stats, read_stats


@dataclass(frozen=True)
class Job:
    """The program's settings."""

    context: int
    filled: int = 0
    sequences: int = 1
    prompt: int = 0
    micro_batch: int = 512
    steps: int = 0
    rounds: int = 3
    mapped: int = 0

    def steps_run(self, test: str) -> int:
        """Passes over the weights, with those of warm-up."""
        if test == "prompt":
            return (self.rounds + 1) * -(-self.prompt // self.micro_batch)
        return self.rounds * self.steps + 2

    def step_tokens(self, test: str) -> int:
        return min(self.prompt, self.micro_batch) if test == "prompt" else self.sequences

    def arguments(self) -> list[str]:
        return [f"{name.replace('_', '-')}={value}" for name, value in asdict(self).items()]


@dataclass(frozen=True)
class Speed:
    samples: tuple[float, ...]  # tokens a second, in each round
    threads: int  # 0 for llama.cpp's default

    @property
    def mean(self) -> float:
        """Tokens over time, which a slow round lowers more than it would a plain mean."""
        return statistics.harmonic_mean(self.samples)


@dataclass(frozen=True)
class Done:
    speeds: dict[str, Speed]  # for "prompt" and "decode"
    first_token: float  # seconds from the start of loading
    peak_vram: int
    output: Output


def parse_speeds(output: str) -> dict[str, Speed]:
    """Each test's speed at the count of threads that is best for it."""
    samples: dict[tuple[str, int], list[float]] = {}
    for line in output.splitlines():
        if line.startswith("speed "):
            _, test, threads, value = line.split()
            samples.setdefault((test, int(threads)), []).append(float(value))
    best: dict[str, Speed] = {}
    for (test, count), values in samples.items():
        speed = Speed(tuple(values), count)
        if test not in best or speed.mean > best[test].mean:
            best[test] = speed
    if not best:
        raise BenchError("the timed program printed no speed")
    return best


def run_timed(rig: Rig, command: Command) -> Done:
    used = [rig.card.nvml.used()]
    output = rig.spawner.run(command, lambda: used.append(rig.card.nvml.used()))
    # The least sample is the baseline: the driver may still be freeing the last run's memory.
    lowest = used.index(min(used[: len(used) // 2 + 1]))
    peak = max(used[lowest:]) - used[lowest]
    speeds = parse_speeds(output)
    return Done(speeds, float(fields(output)["first_token"]), peak, parse_output(output))


def _command(rig: Rig, label: str, model: Path, arguments: Sequence[str]) -> Command:
    return Command(f"timed, {label}", [rig.timed, rig.llama.programs, model, *arguments])


def run_native(
    rig: Rig, model: Path, job: Job, offload: Sequence[str] = (), prefix: Sequence[str] = ()
) -> Done:
    label = "llama.cpp's offload" if offload else "all in VRAM"
    command = _command(rig, label, model, [*job.arguments(), *offload])
    return run_timed(rig, replace(command, argv=[*prefix, *command.argv]))


@functools.cache
def all_in_vram(rig: Rig, model: Path, job: Job) -> Done:
    """For cases that share a job. Loading the model takes longer than the rest of a run."""
    return run_native(rig, model, job)


def run_shim(rig: Rig, model: Path, job: Job, settings: Settings) -> tuple[Done, Stats]:
    command, stats = rig.under_shim(_command(rig, "GreenBoost", model, job.arguments()), settings)
    return run_timed(rig, command), read_stats(stats)
