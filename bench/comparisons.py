"""Jobs that are timed all in VRAM, under GreenBoost, and in llama.cpp's own ways.

Those of one model go through each way together, so that they share its loading. Under GreenBoost
each has a process of its own, so that none inherits a placement or a warm cache.
"""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from bench import limits, peer, plan_cases, recency
from bench.digests import difference
from bench.jobs import Done, Job, Loader, Loading, run_shim
from bench.peer import Peer
from bench.report import Headline, Result, progress
from bench.shim import Settings, Stats
from bench.speed_cases import (
    MOE,
    fastest,
    show_cache,
    show_limit,
    show_peers,
    show_ratios,
    show_speeds,
)
from bench.suite import FULL_BUDGET, Suite, check_fast_path, check_same
from bench.units import size_text

# The micro-batch in which a long context is computed soonest.
FILLING_BATCH = 2048


@dataclass(frozen=True)
class Comparison:
    job: Job
    title: str  # with {} for the test
    budget: int = FULL_BUDGET


@dataclass
class _Entry:
    """A comparison, and what has been measured for it so far."""

    asked: Comparison
    result: Result
    job: Job
    budget: int
    native: Done | None = None
    shim: tuple[Done, Stats] | None = None
    task: peer.Task | None = None
    cached: list[Peer] = field(default_factory=list)
    offloaded: list[Peer] = field(default_factory=list)


def _step(job: Job, test: str, overflow: int, stats: Stats) -> limits.Step:
    missed = stats.gathered_bytes if test != "decode" else stats.fetched_bytes
    # Where no prompt has filled the cache, the warm-up's misses have, and those are not timed.
    if not job.prompt:
        missed = max(0, missed - stats.cache_bytes)
    return limits.Step(job.step_tokens(test), overflow + missed / job.steps_run(test))


def _headline(title: str, test: str, runs: tuple[Done, Done], peers: Sequence[Peer]) -> Headline:
    native, shim = runs
    same = not difference(native.output, shim.output)
    row = Headline(
        title.format(test.replace("-", " ")), native.speeds[test].mean, shim.speeds[test].mean, same
    )
    if not peers:
        return row
    best = peer.best(peers, test)
    return replace(row, peer=best.done.speeds[test].mean, flags=best.flags)


def _conclude(entry: _Entry) -> None:
    if not entry.native or not entry.shim:
        return
    result, shim, peers = entry.result, entry.shim[0], entry.cached + entry.offloaded
    progress(result.name)
    for kind in filter(None, (entry.cached, entry.offloaded)):
        show_peers(result, kind)
    if peers:
        show_ratios(result, "GreenBoost over llama.cpp's best", shim, fastest(peers), "{:.2f}x")
    runs = (entry.native, shim)
    result.headlines += [_headline(entry.asked.title, test, runs, peers) for test in shim.speeds]


def _each(entries: Iterable[_Entry], way: str, measure: Callable[[_Entry], None]) -> None:
    for entry in entries:
        progress(f"{entry.result.name}, {way}")
        start = time.monotonic()
        with entry.result.catching(way):
            measure(entry)
        entry.result.seconds += time.monotonic() - start


class _Ways:
    """Each way of running a job, for one model."""

    def __init__(self, suite: Suite, name: str, loader: Loader) -> None:
        self._suite = suite
        self._name = name
        self._model = suite.models[name]
        self._loader = loader
        self._path, self.weights = suite.model(name)
        self._whole = Loading("all in VRAM", self._path)
        self._found = peer.Findings()

    def _saved_context(self, job: Job) -> Path:
        """A recurrent state cannot be pieced together from copies, so every way restores this."""
        path = self._suite.rig.scratch / f"{self._name}-{job.filled}.context"
        filling = Job(job.context, job.filled, micro_batch=FILLING_BATCH, save=str(path))
        self._loader.run(self._whole, filling)
        return path

    def all_in_vram(self, entry: _Entry) -> None:
        job = entry.job
        self._suite.rig.card.require_room(self.weights.gpu + job.context * self.weights.kv_token)
        if job.filled and self._model.number("attention.recurrent_layers"):
            entry.job = replace(job, restore=str(self._saved_context(job)))
        entry.native = self._loader.run(self._whole, entry.job)
        show_speeds(entry.result, "All in VRAM", entry.native)

    def routing(self, entry: _Entry) -> None:
        """A job of its own, because tracing stops the GPU in every layer."""
        trace = self._suite.rig.scratch / "trace"
        self._loader.run(self._whole, replace(recency.TRACED, trace=str(trace)))
        found = recency.measure(self._model, trace)
        text = f"{found}; published: {recency.PUBLISHED[self._model.architecture]}"
        entry.result.figure("Routing", text, **asdict(found))

    def greenboost(self, entry: _Entry) -> None:
        rig, weights, result, job = self._suite.rig, self.weights, entry.result, entry.job
        native, budget = entry.native, entry.budget
        assert native
        self._loader.unload()
        # Next to the run that it bounds, because a shared host's link varies.
        link = rig.card.link_speed()
        shim, stats = entry.shim = run_shim(rig, self._path, job, Settings(vram=budget))
        entry.task = peer.Task(self._path, weights, job, native.peak_vram, shim.peak_vram)
        show_speeds(result, f"GreenBoost in {size_text(budget)}", shim)
        prompt = bool(job.prompt or job.turn)
        check_fast_path(result, "Fast path used", weights.is_moe, stats, prompt=prompt)
        result.check("Budget kept", stats.peak_vram <= budget, size_text(stats.peak_vram))
        if weights.is_moe and job.steps:
            show_cache(result, stats)
        check_same(result, native.output, shim.output, stats)
        # The statistics cannot tell a reply's misses from those of the decoding around it.
        if job.turn:
            return
        context = shim.peak_vram - stats.peak_vram
        overflow = limits.overflow(native.peak_vram, context, sum(weights.experts), budget)
        for test, speed in shim.speeds.items():
            show_limit(result, test, speed.mean, _step(job, test, overflow, stats), link)

    def cache(self, entry: _Entry) -> None:
        task = entry.task
        assert task
        # One at a time, so that a failure late in the search leaves the runs before it.
        for run in peer.time_cache(self._loader, task, self._found):
            entry.cached.append(run)
        if entry.cached and entry.job == MOE:
            best = peer.best(entry.cached, "decode").job
            room = peer.room_for_cache(self.weights, task.native_peak, task.shim_peak)
            tuning = peer.Tuning(room - best.cache, best.cpu_share, best.threads)
            self._suite.tuned[self._name] = tuning

    def offload(self, entry: _Entry) -> None:
        assert entry.task
        entry.offloaded = peer.time_offload(self._loader, entry.task, entry.cached)

    def plan(self, entry: _Entry) -> None:
        assert entry.shim
        self._loader.unload()
        (shim, stats), result, job = entry.shim, entry.result, entry.job
        plan = plan_cases.ask_plan(self._suite, self._path, job, entry.budget)
        plan_cases.show_ours(result, plan, job, shim.speeds["decode"].mean, stats)
        if peer.swept_all(entry.offloaded):
            plan_cases.show_peer(result, plan, job, fastest(entry.offloaded).speeds["decode"].mean)


def _measure(suite: Suite, name: str, entries: list[_Entry], loader: Loader) -> None:
    skip, ways = suite.skip, _Ways(suite, name, loader)
    _each(entries, "all in VRAM", ways.all_in_vram)
    entries = [entry for entry in entries if entry.native]
    if suite.models[name].routing and "routing" not in skip:
        _each([entry for entry in entries if entry.job == MOE][:1], "the routing", ways.routing)
    _each(entries, "GreenBoost", ways.greenboost)
    entries = [entry for entry in entries if entry.task]
    if ways.weights.is_moe and suite.rig.llama.has_expert_cache and not skip & {"peer", "cache"}:
        _each(entries, "llama.cpp's cache", ways.cache)
    if not skip & {"peer", "offload"}:
        # Those that offload as many layers then follow each other, and share a loading.
        in_turn = sorted(entries, key=lambda entry: -entry.task.offloads() if entry.task else 0)
        _each(in_turn, "llama.cpp's offload", ways.offload)
    if "plan" not in skip:
        # The cost model knows neither drafts nor what a prompt does to the reply.
        plain = [e for e in entries if e.job.steps and not e.job.drafted and not e.job.turn]
        _each(plain, "the plan", ways.plan)


def compare(suite: Suite, name: str, cases: Sequence[tuple[Comparison, Result]]) -> None:
    if "peer" not in suite.skip:
        suite.rig.llama.require_vector_cpu()
    entries = [
        _Entry(asked, result, asked.job, suite.budget(suite.scaled(asked.budget)))
        for asked, result in cases
    ]
    try:
        with Loader(suite.rig) as loader:
            _measure(suite, name, entries, loader)
    finally:
        # A run that is interrupted still shows what it has.
        for entry in entries:
            _conclude(entry)
