"""Untimed runs of the program built from logits.c, and the comparison of their output."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from bench import BenchError, host
from bench.card import PROCESS_OVERHEAD
from bench.child import Command
from bench.rig import Rig
from bench.shim import Settings, Stats, read_stats

NO_GRAPHS = "GGML_CUDA_DISABLE_GRAPHS"
# Variables that can change which kernels run.
KERNEL_VARIABLES = ("GGML_", "LLAMA_", "CUDA_", "CUBLAS_", "NVIDIA_TF32", "LD_")
# GreenBoost leaves a reserve of RAM alone, and would refuse the second model.
USABLE_RAM = 0.8


@dataclass(frozen=True)
class Subject:
    model: Path
    gpu_bytes: int
    prompt: str | None = None


@dataclass(frozen=True)
class Variant:
    settings: Settings
    graphs: bool = True

    @property
    def label(self) -> str:
        return f"graphs {'on' if self.graphs else 'off'}"


@dataclass(frozen=True)
class Output:
    rows: list[str]  # "WHERE: VALUE"
    text: str = ""


@dataclass(frozen=True)
class Outcome:
    output: Output
    stats: Stats


def parse_output(stdout: str) -> Output:
    head, _, text = stdout.partition("\ntext\n")
    words = (line.split() for line in head.splitlines() if line.startswith("row "))
    rows = [f"position {at} in a batch of {size}: {digest}" for _, size, at, digest in words]
    if not rows:
        raise BenchError("the logits program printed no digests")
    return Output(rows, text.removesuffix("\n"))


def difference(reference: Output, other: Output) -> str:
    """Where they differ, or nothing if they are the same."""
    pairs = zip(reference.rows, other.rows, strict=False)
    wrong = [expected for expected, found in pairs if expected != found]
    if wrong:
        where = wrong[0].partition(":")[0]
        return f"{len(wrong)} of {len(reference.rows)} rows differ, the first at {where}"
    if len(reference.rows) != len(other.rows):
        return f"{len(other.rows)} rows instead of {len(reference.rows)}"
    return ""


def batches(
    needs: Sequence[tuple[int, int]], free_ram: float, free_vram: int
) -> Iterator[list[int]]:
    """Groups the indices of runs that fit together, from the RAM and VRAM that each needs.

    At most two of a group spill, as more would only queue for the link.
    """
    batch: list[int] = []
    for index in range(len(needs)):
        ram, vram = zip(*(needs[member] for member in (*batch, index)), strict=True)
        if batch and (sum(ram) > free_ram or sum(vram) > free_vram or sum(map(bool, ram)) > 2):
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch


class Digests:
    """Remembers each run, so that no case repeats one."""

    def __init__(self, rig: Rig, cache: Path) -> None:
        self._rig = rig
        self._cache = cache
        self._outcomes: dict[tuple[Subject, Variant], Outcome | BenchError] = {}

    def run(self, subject: Subject, variants: Sequence[Variant]) -> Output:
        """Runs each variant under GreenBoost, and returns the all-in-VRAM output."""
        reference = self._reference_path(subject)
        # None is the all-in-VRAM run.
        jobs: list[Variant | None] = [v for v in variants if (subject, v) not in self._outcomes]
        if not reference.exists():
            self._rig.card.require_room(subject.gpu_bytes)
            jobs.insert(0, None)

        needs = [self._needs(subject, job) for job in jobs]
        for batch in batches(needs, host.available_ram() * USABLE_RAM, self._rig.card.free):
            self._run_together(subject, [jobs[index] for index in batch], reference)
        return parse_output(reference.read_text())

    def outcome(self, subject: Subject, variant: Variant) -> Outcome:
        """Of a variant that has been run. Raises the error that ended it, if one did."""
        outcome = self._outcomes[subject, variant]
        if isinstance(outcome, BenchError):
            raise outcome
        return outcome

    def _needs(self, subject: Subject, job: Variant | None) -> tuple[int, int]:
        if not job:
            return 0, subject.gpu_bytes + PROCESS_OVERHEAD
        # With no budget, GreenBoost takes whatever is free.
        vram = job.settings.vram or self._rig.card.free
        return job.settings.ram or subject.gpu_bytes, vram + PROCESS_OVERHEAD

    def _command(self, subject: Subject, label: str, graphs: bool) -> Command:
        argv: list[str | Path] = [self._rig.llama.logits, self._rig.llama.programs, subject.model]
        argv += [f"prompt={subject.prompt}"] if subject.prompt else []
        return Command(f"logits, {label}", argv, {NO_GRAPHS: None if graphs else "1"})

    def _run_together(self, subject: Subject, jobs: list[Variant | None], reference: Path) -> None:
        with ExitStack() as stack:
            native, shimmed = None, []
            for job in jobs:
                if job:
                    command = self._command(subject, f"GreenBoost, {job.label}", job.graphs)
                    command, stats = self._rig.under_shim(command, job.settings)
                    child = stack.enter_context(self._rig.spawner.start(command))
                    shimmed.append((job, child, stats))
                else:
                    command = self._command(subject, "all in VRAM", graphs=True)
                    native = stack.enter_context(self._rig.spawner.start(command))

            if native:
                output = native.finish()
                parse_output(output)
                partial = reference.with_suffix(".partial")
                partial.write_text(output)
                partial.rename(reference)
            for job, child, stats in shimmed:
                try:
                    outcome = Outcome(parse_output(child.finish()), read_stats(stats))
                    self._outcomes[subject, job] = outcome
                except BenchError as error:
                    self._outcomes[subject, job] = error

    def _reference_path(self, subject: Subject) -> Path:
        """Named after everything that the all-in-VRAM output depends on."""
        files = [(path, path.stat()) for path in (subject.model, *self._rig.llama.libraries())]
        facts = (
            [(path.resolve(), info.st_size, info.st_mtime_ns) for path, info in files],
            sorted(item for item in os.environ.items() if item[0].startswith(KERNEL_VARIABLES)),
            self._rig.card.description,
            subject.prompt,
        )
        key = hashlib.sha256(repr(facts).encode() + self._rig.llama.logits.read_bytes())
        return self._cache / f"{subject.model.stem}.{key.hexdigest()[:16]}.digests"
