"""Runs of the program built from timed.c, each of which gives speeds and digests."""

import statistics
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path

from bench import BenchError
from bench.child import Child, Command, fields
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
    drafted: int = 0
    turn: int = 0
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
    save: str = ""
    restore: str = ""

    def steps_run(self, test: str) -> int:
        """Passes over the weights, with those of warm-up. Both kinds of prompt count as one."""
        if test != "decode":
            return (1 + self.repeated) * (self.rounds + 1) * -(-self.prompt // self.micro_batch)
        return self.rounds * self.steps + self.warm * (self.rounds if self.turn else 1) + 1

    def step_tokens(self, test: str) -> int:
        if test != "decode":
            return min(self.prompt, self.micro_batch)
        return self.sequences * (1 + self.drafted)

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


@dataclass(frozen=True)
class Loading:
    """A model, and how the program is to load it without GreenBoost."""

    label: str
    model: Path
    settings: tuple[str, ...] = ()
    prefix: tuple[str, ...] = ()  # the words of a command that runs the program


class Loader:
    """Keeps a model loaded until a job wants it otherwise. Loading takes longer than a job."""

    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._stack = ExitStack()
        self._held: tuple[Loading, Child, Meter] | None = None

    def __enter__(self) -> "Loader":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._unload(wait=not kind)

    def _unload(self, wait: bool) -> None:
        held, self._held = self._held, None
        with self._stack:
            if held and wait:
                held[1].finish()

    def unload(self) -> None:
        self._unload(wait=True)

    def _load(self, loading: Loading) -> tuple[Loading, Child, Meter]:
        self.unload()
        meter = Meter(self._rig)
        argv = _argv(self._rig, loading.model, [*loading.settings, "more=1"])
        command = Command(f"timed, {loading.label}", [*loading.prefix, *argv])
        return loading, self._stack.enter_context(self._rig.spawner.start(command)), meter

    def run(self, loading: Loading, job: Job) -> Done:
        if not self._held or self._held[0] != loading:
            self._held = self._load(loading)
        _, child, meter = self._held
        try:
            return _done(child.ask("\t".join(job.arguments()), "done\n", meter.sample), meter)
        except BenchError:
            # The next job may be another case's, and gets a program that works.
            self._unload(wait=False)
            raise


def run_native(rig: Rig, model: Path, job: Job) -> Done:
    return run_timed(rig, Command("timed, all in VRAM", _argv(rig, model, job.arguments())))


def run_shim(rig: Rig, model: Path, job: Job, settings: Settings) -> tuple[Done, Stats]:
    command = Command("timed, GreenBoost", _argv(rig, model, job.arguments()))
    command, stats = rig.under_shim(command, settings)
    return run_timed(rig, command), read_stats(stats)
