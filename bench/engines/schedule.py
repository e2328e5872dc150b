"""Runs the cases side by side, as many as the machine has room for."""

import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from bench import BenchError, host
from bench.card import PROCESS_OVERHEAD
from bench.digests import USABLE_RAM
from bench.engines import checks
from bench.engines.cases import CASES, LONG_CONTEXT, Case, Program
from bench.engines.runs import Run, Runner
from bench.llama_server import why_no_server
from bench.report import Result, progress
from bench.units import size_text
from bench.weights import weights_of

# Every run is told its budget, but llama-server and ollama also look at what is free.
USABLE_VRAM = 0.8


class Room:
    """Hands out VRAM, RAM and processors. A run that is too large for the limits goes alone."""

    def __init__(self, *limits: float) -> None:
        self._limits = limits
        self._taken: list[tuple[int, ...]] = []
        self._waiting: list[int] = []
        self._changed = threading.Condition()

    def _fits(self, needs: tuple[int, ...]) -> bool:
        totals = (sum(column) for column in zip(needs, *self._taken, strict=True))
        return not self._taken or all(a <= b for a, b in zip(totals, self._limits, strict=True))

    @contextmanager
    def taking(self, rank: int, *needs: int) -> Iterator[None]:
        """Of those that wait, the lowest rank is served first."""
        with self._changed:
            self._waiting.append(rank)
            self._changed.wait_for(lambda: rank == min(self._waiting) and self._fits(needs))
            self._waiting.remove(rank)
            self._taken.append(needs)
            self._changed.notify_all()
        try:
            yield
        finally:
            with self._changed:
                self._taken.remove(needs)
                self._changed.notify_all()


def _size(case: Case) -> int:
    weights = weights_of(case.model)
    draft = weights_of(case.draft).gpu if case.draft else 0
    return weights.gpu + draft + bool(case.kv_budget) * LONG_CONTEXT * weights.kv_token


class Schedule:
    def __init__(self, runner: Runner, jobs: int) -> None:
        self._runner = runner
        ram = host.available_ram() * USABLE_RAM
        self._room = Room(runner.rig.card.free * USABLE_VRAM, ram, jobs)
        self._files: dict[str, Future[Path]] = {}
        self._references: dict[object, Future[Run]] = {}

    def _lacks(self, case: Case) -> str:
        llama, free = self._runner.rig.llama, self._runner.rig.card.free
        if _size(case) + PROCESS_OVERHEAD > free:
            return f"the card has only {size_text(free)} free"
        if case.program == Program.OLLAMA:
            return "" if self._runner.ollama else "give ollama's program with --ollama FILE"
        if case.program == Program.SERVER and (lack := why_no_server(self._runner.rig)):
            return lack
        if not llama.knows(case.model.architecture):
            return f"this llama.cpp has no {case.model.architecture}"
        if case.drafting_bytes and not llama.has_drafting:
            return "this llama.cpp has no --spec-type draft-mtp"
        return ""

    def _run(self, case: Case, label: str, shimmed: bool, graphs: bool = True) -> tuple[Run, float]:
        for model in case.files:
            self._files[model.family].result()
        vram, ram = (case.budget, _size(case)) if shimmed else (_size(case), 0)
        with self._room.taking(
            CASES.index(case), vram + PROCESS_OVERHEAD, ram + PROCESS_OVERHEAD, 1
        ):
            start = time.monotonic()
            return self._runner.run(case, label, shimmed, graphs), time.monotonic() - start

    def _reference(self, pool: ThreadPoolExecutor, case: Case) -> Future[Run]:
        """Cases that differ only in GreenBoost's options share one."""
        files = tuple(model.family for model in case.files)
        key = (files, case.program, case.kv_type, case.kv_budget)
        if key not in self._references:
            self._references[key] = pool.submit(lambda: self._run(case, "vram", False)[0])
        return self._references[key]

    def _difference(self, case: Case, label: str, graphs: bool, run: Run, reference: Run) -> str:
        found = checks.differs(reference, run)
        if not found:
            return ""
        again, _ = self._run(case, f"vram-{label}", False, graphs)
        itself = checks.differs(reference, again)
        return f"{found}; so do two runs without GreenBoost: {itself}" if itself else found

    def _compare(self, case: Case, graphs: bool, reference: Future[Run], result: Result) -> None:
        label = f"graphs-{'on' if graphs else 'off'}"
        with result.catching(f"{case.name}, {label}"):
            try:
                run, seconds = self._run(case, label, True, graphs)
            finally:
                # A failure that GreenBoost has no part in explains the other, and so replaces it.
                if error := reference.exception():
                    raise BenchError(f"without GreenBoost, {error}") from error
            found = self._difference(case, label, graphs, run, reference.result())
            faults = [found] * bool(found) + checks.faults(case, run)
            text = "; ".join([*faults, checks.counts(run)])
            result.check(f"{case.name}, {label}", not faults, f"{text}; {seconds:.0f} s")

    def run(self, cases: Sequence[Case]) -> list[Result]:
        results = [Result(case.name, skipped=self._lacks(case)) for case in cases]
        wanted = [pair for pair in zip(cases, results, strict=True) if not pair[1].skipped]
        for result in results:
            if result.skipped:
                progress(f"  {result.name}: skipped: {result.skipped}")
        models = {model.family: model for case, _ in wanted for model in case.files}
        self._runner.store.require_room(models.values())
        # Most of these threads only wait, for a file or for room.
        with ThreadPoolExecutor(len(models) + 3 * len(wanted) + 1) as pool:
            try:
                for family, model in models.items():
                    self._files[family] = pool.submit(self._runner.store.provide, model)
                comparisons = [
                    pool.submit(self._compare, case, graphs, self._reference(pool, case), result)
                    for case, result in wanted
                    for graphs in case.graphs
                ]
                for comparison in comparisons:
                    comparison.result()
            except BaseException:
                self._runner.rig.spawner.stopped.set()
                raise
        return results
