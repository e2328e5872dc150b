"""What a run under GreenBoost has to show, besides the same results."""

from collections.abc import Iterator

from bench.digests import Output, difference
from bench.engines.cases import Case
from bench.engines.runs import Run
from bench.shim import Stats
from bench.units import size_text
from bench.weights import weights_of


def differs(reference: Run, other: Run) -> str:
    return difference(Output(reference.rows), Output(other.rows))


def _faults_in_stats(case: Case, stats: Stats) -> Iterator[str]:
    if not stats.peak_ram:
        yield "nothing spilled"
    if stats.peak_vram > case.budget:
        yield f"took {size_text(stats.peak_vram)} of a budget of {size_text(case.budget)}"
    if not stats.used_staging:
        yield "nothing was staged or gathered"
    # A KV cache in use has the first claim on VRAM, and may leave none for experts.
    if weights_of(case.model).is_moe and not case.kv_budget and not stats.used_cache:
        yield "the expert cache was not used"
    if stats.launches["in_place"] and not case.reads_in_place:
        yield f"{stats.launches['in_place']} launches read spilled memory in place"
    if not stats.probation:
        yield "the statistics do not count probation"
    elif stats.probation["failed"]:
        yield f"{stats.probation['failed']} kernels failed probation"
    if case.disk and not (stats.peak_disk and stats.disk_read):
        yield "nothing was read from the disk"
    if case.disk and stats.disk_written > stats.peak_disk / 100:
        yield f"{size_text(stats.disk_written)} of the weights was written to the disk"
    if case.verify and (not stats.verified or stats.differences):
        yield f"{stats.differences} of {stats.verified} verified launches differed"


def _faults_in_drafts(run: Run) -> Iterator[str]:
    drafts = run.drafts
    if run.draft_spilled:
        yield "the weights that draft did not stay in VRAM"
    if drafts and not drafts.made:
        yield "no drafts were made"
    elif drafts and drafts.accepted in (0, drafts.made):
        yield "the drafts were not both accepted and rejected"


def faults(case: Case, run: Run) -> list[str]:
    if run.stats:
        return [*_faults_in_stats(case, run.stats), *_faults_in_drafts(run)]
    return [] if run.fast_path_logged else ["the fast path was not used"]


def counts(run: Run) -> str:
    stats = run.stats
    parts = [f"{len(run.rows)} rows"]
    if run.drafts:
        parts += [f"{run.drafts.accepted} of {run.drafts.made} drafted tokens accepted"]
    if stats:
        parts += [f"{size_text(stats.peak_ram)} RAM"]
        parts += [f"{size_text(stats.peak_disk)} disk"] if stats.peak_disk else []
        parts += [stats.launches_text()]
        parts += [f"{stats.hit_rate:.0%} hits"] if stats.lookups else []
        parts += [f"{stats.verified} verified"] if stats.verified else []
        parts += [stats.probation_text()] if stats.probation else []
    return "; ".join(parts)
