"""llama-server with no flags, from its start: with ample RAM, and with too little for the model."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from bench import disk, one_cache, ram_limit, recency
from bench.digests import Output
from bench.disk_case import NO_DISK, PROCESS_RAM
from bench.jobs import run_native
from bench.limits import Step
from bench.llama_server import answer_rows, serving, why_no_server
from bench.plan_cases import CARD
from bench.report import Result, progress
from bench.shim import Settings, read_stats
from bench.suite import Suite, check_fast_path, check_same
from bench.units import GIB, MIB, size_text

FLAGS = ("-c", "4096")
# As in greenboost compare. By default llama.cpp leaves 1 GiB of the card unused.
TIGHT = ("--fit-target", "384")
# The first tokens that are decoded are compared, and warm the caches. The timed ones have no
# probabilities, which cost the server a sort of the whole vocabulary for each token.
PROMPT, COMPARED, TIMED = 1024, 96, 128
# The tokens of a run that follows the model's story, from where a trace of the routing begins.
TOKENS = list(range(1, 1 + PROMPT + COMPARED + TIMED))
# The model is so many times VRAM and RAM together.
EXCESS = 1.5
# What a desktop with 32 GB has free.
SHORT_RAM = 26 * GIB


@dataclass(frozen=True)
class Machine:
    """Where the model's file is, and how RAM is limited."""

    model: Path
    limiter: Sequence[str] = ()
    disk_speed: float = 0


@dataclass
class Served:
    first_token: float = 0  # seconds from the start of the process
    speeds: dict[str, float] = field(default_factory=dict)  # tokens a second, by test
    read: dict[str, int] = field(default_factory=dict)  # bytes from the disk, by stage
    rows: list[str] = field(default_factory=list)
    timed_tokens: list[int] = field(default_factory=list)
    stats: Path | None = None

    def __str__(self) -> str:
        speeds = ", ".join(f"{test} {speed:.1f} tokens/s" for test, speed in self.speeds.items())
        read = ", ".join(f"{stage} {size_text(size)}" for stage, size in self.read.items())
        return f"first token after {self.first_token:.1f} s, {speeds}; from the disk: {read}"


class _Runs:
    """One case's servers. Each gets the same requests."""

    def __init__(self, suite: Suite, result: Result, name: str, decodes: bool = True) -> None:
        self._suite, self._result, self._decodes = suite, result, decodes
        model, weights = suite.model(name)
        suite.rig.card.require_room(weights.gpu)
        self.ample = Machine(model)
        self._native = self._serve("All in VRAM", self.ample, None)

    def _serve(
        self, label: str, machine: Machine, how: Settings | None, flags: Sequence[str] = ()
    ) -> Served:
        rig, done = self._suite.rig, Served()
        if machine.limiter:
            # A cgroup is charged only for the pages that it has read itself.
            disk.drop_from_cache(machine.model)
        # It is empty, so no run gains from what GreenBoost remembers of an earlier case.
        cache, start = tempfile.mkdtemp(dir=rig.scratch), time.monotonic()
        words = [*FLAGS, *flags]
        launch = serving(rig, machine.model, how, words, machine.limiter, XDG_CACHE_HOME=cache)
        with launch as server:

            def ended(stage: str) -> None:
                done.read[stage] = server.child.bytes_read() - sum(done.read.values())
                progress(f"    {label}: {stage} ended after {time.monotonic() - start:.1f} s")

            def ask(stage: str, known: int, tokens: int, **more: object) -> Any:
                request = {"prompt": TOKENS[:known], "n_predict": tokens, **more}
                reply = server.client.ask("/completion", request | {"seed": 1, "ignore_eos": True})
                ended(stage)
                return reply

            ended("loading")
            first = ask("prompt", PROMPT, 1, n_probs=5)
            done.first_token = time.monotonic() - start
            done.speeds["prompt"] = first["timings"]["prompt_per_second"]
            done.rows = answer_rows("the first answer", first)
            # The server still has the earlier tokens, so these only decode.
            if self._decodes:
                done.rows += answer_rows("the second", ask("warm-up", PROMPT, COMPARED, n_probs=5))
                last = ask("decode", PROMPT + COMPARED, TIMED, return_tokens=True)
                done.speeds["decode"] = last["timings"]["predicted_per_second"]
                done.timed_tokens = last["tokens"]
                done.rows.append(f"the third: {done.timed_tokens}")
        done.stats = server.stats
        values = {"first_token": done.first_token, "read": done.read, **done.speeds}
        self._result.figure(label, str(done), **values)
        return done

    def greenboost(self, machine: Machine, way: str = "") -> Served:
        """`way` ends each label, in a case that runs GreenBoost more than once."""
        result = self._result
        # A cgroup is not charged for the driver's RAM.
        settings = Settings(report=None, backend="memfd" if machine.limiter else None)
        ours = self._serve(f"GreenBoost{way}", machine, settings)
        assert ours.stats
        stats, label = read_stats(ours.stats), f"Same tokens and probabilities{way}"
        check_same(result, Output(self._native.rows), Output(ours.rows), stats, label)
        # A prompt alone has no need of the expert cache.
        check_fast_path(result, f"Fast path used{way}", self._decodes, stats)
        if machine.limiter:
            text = f"{size_text(stats.peak_disk)}, and {size_text(stats.disk_written)} written"
            result.check("Read from its file", stats.peak_disk > stats.disk_written == 0, text)
        return ours

    def peer(self, machine: Machine, flags: Sequence[str] = ()) -> Served | None:
        if "peer" not in self._suite.skip:
            self._suite.rig.llama.require_vector_cpu()
            with self._result.catching("llama.cpp alone"):
                return self._serve("llama.cpp alone", machine, None, flags)
        return None


def _card(suite: Suite) -> int:
    return suite.budget(suite.scaled(CARD))


@contextmanager
def _on_disk(
    suite: Suite, result: Result, model: Path, limiter: Sequence[str]
) -> Iterator[Machine]:
    """It comes after the runs with ample RAM, which a cold file would only delay."""
    assert suite.disk
    with disk.cold_copy(model, suite.disk) as copy:
        speed = disk.read_speed(copy)
        result.figure("The disk", f"{speed / 1e9:.2f} GB/s", speed=speed)
        yield Machine(copy, limiter, speed)


@contextmanager
def _limiter(result: Result, ram: int) -> Iterator[list[str]]:
    """For `ram` and what the process needs besides. Without one, the case is marked as skipped."""
    with ram_limit.limited_to(ram + PROCESS_RAM) as limiter:
        if limiter:
            result.figure("RAM in all", size_text(ram + PROCESS_RAM), ram=ram + PROCESS_RAM)
        else:
            result.skipped = "RAM cannot be limited here"
        yield limiter


def start(suite: Suite, result: Result, name: str) -> None:
    result.skipped = why_no_server(suite.rig)
    if result.skipped:
        return
    # The run all in VRAM comes first, and leaves the file in the page cache.
    runs = _Runs(suite, result, name, decodes=False)
    with suite.rig.card.held_except(_card(suite)):
        ours, alone = runs.greenboost(runs.ample), runs.peer(runs.ample)
    if alone:
        ratio = ours.first_token / alone.first_token
        result.figure("Time to the first token, over llama.cpp's", f"**{ratio:.2f}x**", ratio=ratio)


def short_of_ram(suite: Suite, result: Result, name: str) -> None:
    result.skipped = why_no_server(suite.rig) if suite.disk else NO_DISK
    if result.skipped:
        return
    with _limiter(result, suite.scaled(SHORT_RAM - PROCESS_RAM)) as limiter:
        if not limiter:
            return
        runs = _Runs(suite, result, name)
        with suite.rig.card.held_except(_card(suite)):
            ample = runs.greenboost(runs.ample, ", with ample RAM")
            with _on_disk(suite, result, runs.ample.model, limiter) as machine:
                short = runs.greenboost(machine)
    share = short.speeds["decode"] / ample.speeds["decode"]
    result.figure("Decode, share of its speed with ample RAM", f"**{share:.1%}**", share=share)


def _least_reads(suite: Suite, name: str, memory: int) -> dict[str, Step]:
    model, (path, weights) = suite.models[name], suite.model(name)
    trace = suite.rig.scratch / "trace"
    run_native(suite.rig, path, replace(recency.TRACED, trace=str(trace)))
    # The last token is produced, and never read.
    routing = recency.read_routing(model, trace)[: len(TOKENS) - 1]
    experts = model.number("expert_count")
    return one_cache.disk_steps(routing, experts, weights, memory, PROMPT, TIMED)


def _show_limit(result: Result, test: str, ours: Served, least: Step, disk_speed: float) -> None:
    label, read = f"{test.capitalize()}, share of the disk's limit", ours.read[test]
    if test == "decode" and ours.timed_tokens != TOKENS[-TIMED:]:
        result.figure(label, "unknown: the answer has other tokens than those that were traced")
    elif not least.crossing:
        result.figure(label, "unknown: one cache would read nothing")
    else:
        limit = least.limit(disk_speed)
        share = ours.speeds[test] / limit
        text = (
            f"**{share:.1%}** of {limit:.1f} tokens/s: at {disk_speed / 1e9:.2f} GB/s, one cache "
            f"would read {size_text(least.crossing)} where GreenBoost read {size_text(read)}"
        )
        result.figure(label, text, share=share, limit=limit, bytes=least.crossing, read=read)


def larger_than_memory(suite: Suite, result: Result, name: str) -> None:
    result.skipped = why_no_server(suite.rig) if suite.disk else NO_DISK
    if result.skipped:
        return
    model, weights = suite.model(name)
    card, least = _card(suite), {}
    ram = max(int(weights.gpu / EXCESS) - card, 0) // MIB * MIB
    with _limiter(result, ram) as limiter:
        if not limiter:
            return
        runs = _Runs(suite, result, name)
        if "routing" not in suite.skip:
            with result.catching("the routing"):
                least = _least_reads(suite, name, card + ram)
        with _on_disk(suite, result, model, limiter) as machine, suite.rig.card.held_except(card):
            ours = runs.greenboost(machine)
            for test, step in least.items():
                _show_limit(result, test, ours, step, machine.disk_speed)
            alone = runs.peer(machine, TIGHT)
    if alone:
        ratios = {test: speed / alone.speeds[test] for test, speed in ours.speeds.items()}
        text = ", ".join(f"{test} **{ratio:.2f}x**" for test, ratio in ratios.items())
        result.figure("GreenBoost over llama.cpp's paging", text, **ratios)
