"""Runs of the program built from timed.c, each of which gives speeds and digests."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from bench import BenchError
from bench.child import Command, fields
from bench.digests import Output, parse_output
from bench.rig import Rig
from bench.shapes import STORY
from bench.shim import Settings, Stats, read_stats


@dataclass(frozen=True)
class Job:
    """The program's settings."""

    context: int
    filled: int = 0
    sequences: int = 1
    prompt: int = 0
    repeated: int = 0
    micro_batch: int = 512
    steps: int = 0
    rounds: int = 3
    mapped: int = 0
    warm: int = 1
    story: int = STORY
    threads: int = 0
    cache: int = 0
    cpu_share: int = 0
    trace: str = ""

    def steps_run(self, test: str) -> int:
        """Passes over the weights, with those of warm-up. Both kinds of prompt count as one."""
        if test != "decode":
            return (1 + self.repeated) * (self.rounds + 1) * -(-self.prompt // self.micro_batch)
        return self.rounds * self.steps + self.warm + 1

    def step_tokens(self, test: str) -> int:
        return min(self.prompt, self.micro_batch) if test != "decode" else self.sequences

    def arguments(self) -> list[str]:
        settings = {name: value for name, value in asdict(self).items() if value != ""}
        return [f"{name.replace('_', '-')}={value}" for name, value in settings.items()]


@dataclass(frozen=True)
class Speed:
    samples: tuple[float, ...]  # tokens a second, in each round

    @property
    def mean(self) -> float:
        """Tokens over time, which a slow round lowers more than it would a plain mean."""
        return statistics.harmonic_mean(self.samples)


@dataclass(frozen=True)
class Done:
    speeds: dict[str, Speed]  # for "prompt", "repeated-prompt" and "decode"
    first_token: float  # seconds from the start of loading
    peak_vram: int
    output: Output


def parse_speeds(output: str) -> dict[str, Speed]:
    samples: dict[str, list[float]] = {}
    for line in output.splitlines():
        if line.startswith("speed "):
            _, test, value = line.split()
            samples.setdefault(test, []).append(float(value))
    if not samples:
        raise BenchError("the timed program printed no speed")
    return {test: Speed(tuple(values)) for test, values in samples.items()}


class Meter:
    """VRAM in use, beyond what was in use before."""

    def __init__(self, rig: Rig) -> None:
        self._nvml = rig.card.nvml
        self._idle = self._nvml.used()
        self._peak = 0

    def sample(self) -> None:
        used = self._nvml.used()
        # The driver may still have been freeing the last run's memory.
        self._peak = max(self._peak, used) if self._peak > self._idle else used
        self._idle = min(self._idle, used)

    def take_peak(self) -> int:
        """Since the last call."""
        peak, self._peak = self._peak, 0
        return max(0, peak - self._idle)


def _done(output: str, meter: Meter) -> Done:
    speeds, first_token = parse_speeds(output), float(fields(output)["first_token"])
    return Done(speeds, first_token, meter.take_peak(), parse_output(output))


def run_timed(rig: Rig, command: Command) -> Done:
    meter = Meter(rig)
    return _done(rig.spawner.run(command, meter.sample), meter)


def _argv(rig: Rig, model: Path, arguments: Sequence[str]) -> list[str | Path]:
    return [rig.timed, rig.llama.programs, model, *arguments]


@contextmanager
def loaded(
    rig: Rig, label: str, model: Path, loading: Sequence[str] = (), prefix: Sequence[str] = ()
) -> Iterator[Callable[[Job], Done]]:
    """Loads a model without GreenBoost, and yields a function that runs a job on it."""
    meter = Meter(rig)
    command = Command(f"timed, {label}", [*prefix, *_argv(rig, model, [*loading, "more=1"])])
    answered = True

    def run(job: Job) -> Done:
        nonlocal answered
        answered = False
        output = child.ask("\t".join(job.arguments()), "done\n", meter.sample)
        answered = True
        return _done(output, meter)

    with rig.spawner.start(command) as child:
        yield run
        # A caller that has caught a job's failure is not told of it again.
        if answered:
            child.finish()


def run_native(rig: Rig, model: Path, job: Job) -> Done:
    return run_timed(rig, Command("timed, all in VRAM", _argv(rig, model, job.arguments())))


def run_shim(rig: Rig, model: Path, job: Job, settings: Settings) -> tuple[Done, Stats]:
    command = Command("timed, GreenBoost", _argv(rig, model, job.arguments()))
    command, stats = rig.under_shim(command, settings)
    return run_timed(rig, command), read_stats(stats)
