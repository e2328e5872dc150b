"""Timed runs of llama-bench, one at a time."""

import json
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bench import BenchError
from bench.child import Command
from bench.rig import Rig
from bench.shim import Settings, Stats, read_stats

PROMPT_TOKENS = 512


@dataclass(frozen=True)
class Workload:
    decodes: int
    repetitions: int = 3
    prompt: int = PROMPT_TOKENS

    @property
    def decoded_tokens(self) -> int:
        """With llama-bench's one token of warm-up."""
        return self.decodes * self.repetitions + 1

    def flags(self) -> list[str]:
        return ["-p", str(self.prompt), "-n", str(self.decodes), "-r", str(self.repetitions)]


@dataclass(frozen=True)
class Speed:
    samples: tuple[float, ...]  # tokens a second, in each repetition
    threads: int

    @property
    def mean(self) -> float:
        """Tokens over time, which a slow repetition lowers more than it would a plain mean."""
        return statistics.harmonic_mean(self.samples)


@dataclass(frozen=True)
class Timing:
    speeds: dict[str, Speed]  # for "prompt" and "decode"
    peak_vram: int
    llama_build: int


def parse_speeds(output: str) -> tuple[dict[str, Speed], int]:
    """Each test's speed at the thread count that is best for it, and llama.cpp's build."""
    best: dict[str, Speed] = {}
    try:
        tests = json.loads(output)
        for test in tests:
            name = "prompt" if test["n_prompt"] else "decode"
            speed = Speed(tuple(test["samples_ts"]), test["n_threads"])
            if name not in best or speed.mean > best[name].mean:
                best[name] = speed
        return best, tests[0]["build_number"]
    except (ValueError, LookupError, TypeError) as error:
        raise BenchError(f"llama-bench's output cannot be read: {error!r}") from error


def _command(rig: Rig, label: str, model: Path, work: Workload, flags: Sequence[str]) -> Command:
    argv = [str(rig.llama.bench), "-m", str(model), "-fa", "1", "-o", "json", *work.flags(), *flags]
    return Command(f"llama-bench, {label}", argv)


def _measure(rig: Rig, command: Command) -> Timing:
    used = [rig.card.nvml.used()]
    output = rig.spawner.run(command, lambda: used.append(rig.card.nvml.used()))
    speeds, build = parse_speeds(output)
    # The least sample is the baseline: the driver may still be freeing the last run's memory.
    lowest = used.index(min(used[: len(used) // 2 + 1]))
    return Timing(speeds, max(used[lowest:]) - used[lowest], build)


def time_native(
    rig: Rig, label: str, model: Path, work: Workload, flags: Sequence[str] = ()
) -> Timing:
    return _measure(rig, _command(rig, label, model, work, flags))


def time_shim(rig: Rig, model: Path, work: Workload, settings: Settings) -> tuple[Timing, Stats]:
    command, stats = rig.under_shim(_command(rig, "GreenBoost", model, work, ()), settings)
    return _measure(rig, command), read_stats(stats)
