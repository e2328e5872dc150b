"""What the cases share: models, budgets and the checks that several of them make."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from bench import BenchError
from bench.digests import Digests, Outcome, Output, Subject, Variant, difference
from bench.peer import Tuning
from bench.report import Result
from bench.rig import Rig
from bench.shapes import Model
from bench.shim import Settings, Stats
from bench.store import Store
from bench.units import GIB, MIB
from bench.weights import Weights, weights_of

# About what a 12 GB card leaves.
FULL_BUDGET = 23 * GIB // 2
# And an 8 GB card.
SMALL_BUDGET = 15 * GIB // 2
# What a desktop with 32 GB can spare.
DESKTOP_RAM = 23 * GIB


@dataclass(frozen=True)
class Suite:
    rig: Rig
    store: Store
    digests: Digests
    models: dict[str, Model]
    scale: float
    vram: int | None = None  # replaces every case's own budget
    text_model: Path | None = None
    skip: frozenset[str] = frozenset()
    ollama: Path | None = None
    disk: Path | None = None
    # By model, so that a later case need not search again.
    tuned: dict[str, Tuning] = field(default_factory=dict)

    def model(self, name: str) -> tuple[Path, Weights]:
        return self.store.provide(self.models[name]), weights_of(self.models[name])

    def scaled(self, size: int) -> int:
        return int(size * self.scale) // MIB * MIB

    def budget(self, own: int | None = None) -> int:
        """For the large models, unless a case gives its own."""
        return self.vram or own or self.scaled(FULL_BUDGET)

    def check_logits(
        self, result: Result, subject: Subject, variants: Sequence[Variant]
    ) -> tuple[Output, list[Outcome]]:
        reference = self.digests.run(subject, variants)
        for variant in variants:
            # That one variant works says much about another's crash, so all are shown first.
            try:
                outcome = self.digests.outcome(subject, variant)
            except BenchError:
                continue
            label = f"Logits match, {variant.label}"
            check_same(result, reference, outcome.output, outcome.stats, label)
        return reference, [self.digests.outcome(subject, variant) for variant in variants]


def check_same(
    result: Result, reference: Output, output: Output, stats: Stats, label: str = "Logits match"
) -> bool:
    found = difference(reference, output)
    # A run that spilled nothing would match, and prove nothing.
    if not found and not stats.peak_ram:
        found = "nothing spilled"
    result.check(label, not found, found or f"{len(reference.rows)} rows", stats=asdict(stats))
    return not found


def graphs_on_and_off(settings: Settings) -> list[Variant]:
    return [Variant(settings, graphs=True), Variant(settings, graphs=False)]


def check_fast_path(
    result: Result, label: str, moe: bool, *runs: Stats, prompt: bool = True
) -> None:
    """Without a prompt, a mixture of experts may need nothing but the cache."""
    staging = prompt or not moe
    slow = [s for s in runs if (staging and not s.used_staging) or (moe and not s.used_cache)]
    shown = (slow or runs)[0]
    text = shown.launches_text() + f"; {shown.probation_text()}" * bool(shown.probation)
    result.check(label, not slow, text, stats=asdict(shown))
