"""The cases that ask only whether the results are right."""

from bench.digests import Subject, Variant
from bench.report import Result
from bench.shim import Settings
from bench.suite import DESKTOP_RAM, Suite, check_fast_path, graphs_on_and_off
from bench.units import GIB, MIB, size_text
from bench.weights import Weights, read_weights

# The KV cache, the scratch buffers and GreenBoost's reserve, for the logits program's workloads.
SEEDED_SCRATCH = 224 * MIB
TEXT_SCRATCH = 32 * MIB
# Gate, up and down.
STAGED_TENSORS = 3
BUSY_CARD_FREE = 12 * GIB
# CUDA's context and the default headroom, which do not shrink with the model.
BUSY_CARD_FIXED = GIB
PROMPT = (
    "Paris is the capital of France, and Rome is the capital of Italy. Both cities draw millions "
    "of visitors every year. A traveller who has only three days in Paris should first"
)


def small_budget(weights: Weights, tokens: float) -> int:
    """Room for all but the experts, for staging, and to cache the experts of so many tokens."""
    experts = sum(weights.experts)
    cache = int(experts * weights.used_share * tokens)
    staging = STAGED_TENSORS * weights.largest_expert_tensor
    return weights.gpu - experts + SEEDED_SCRATCH + staging + cache


def _check_mostly_spilled(result: Result, label: str, ram: int, size: int, budget: int) -> None:
    share = min(1.0, ram / size)
    text = f"{share:.0%} of {size_text(size)} in RAM, with {size_text(budget)} of VRAM"
    result.check(label, share > 0.5, text, share=share)


def small_ram(suite: Suite, result: Result, name: str) -> None:
    model, weights = suite.model(name)
    subject = Subject(model, weights.gpu)
    ram = suite.scaled(DESKTOP_RAM)
    limited = Variant(Settings(vram=suite.budget(), ram=ram))
    unlimited = Variant(Settings(vram=suite.budget()))
    suite.digests.run(subject, [limited, unlimited])

    _, (outcome,) = suite.check_logits(result, subject, [limited])
    stats, ample = outcome.stats, suite.digests.outcome(subject, unlimited).stats
    text = f"{size_text(stats.peak_ram)} of {size_text(ram)}"
    result.check("RAM limit kept", stats.peak_ram <= ram, text)
    # Scratch and staging do not shrink with the model, so a scaled one may have no cache left.
    kept = stats.used_cache or suite.scale < 1
    text = (
        f"{size_text(stats.cache_bytes)} ({stats.hit_rate:.0%} hits) against "
        f"{size_text(ample.cache_bytes)} ({ample.hit_rate:.0%})"
    )
    result.check("Cache is smaller", kept and stats.cache_bytes < ample.cache_bytes, text)


def busy_card(suite: Suite, result: Result, name: str) -> None:
    model, weights = suite.model(name)
    subject = Subject(model, weights.gpu)
    # The all-in-VRAM run needs the whole card, so it goes before the holder.
    suite.digests.run(subject, [])
    leave = BUSY_CARD_FIXED + suite.scaled(BUSY_CARD_FREE - BUSY_CARD_FIXED)
    with suite.rig.card.held_except(leave) as free:
        _, (outcome,) = suite.check_logits(result, subject, [Variant(Settings(bare=True))])
    stats = outcome.stats
    text = f"{size_text(stats.peak_vram)} of VRAM and {size_text(stats.peak_ram)} of RAM"
    result.figure(f"Bare preload with {size_text(free)} free", text, free=free)
    check_fast_path(result, "Fast path used", True, stats)


def text(suite: Suite, result: Result) -> None:
    if not suite.text_model:
        result.skipped = "give a trained model with --text-model FILE"
        return
    size = read_weights(suite.text_model).gpu
    budget = suite.budget(size // 4 + TEXT_SCRATCH)
    variants = graphs_on_and_off(Settings(vram=budget))
    subject = Subject(suite.text_model, size, PROMPT)
    reference, outcomes = suite.check_logits(result, subject, variants)

    texts = [outcome.output.text for outcome in outcomes]
    wrong = [text for text in texts if text != reference.text]
    shown = f'"{reference.text}"' + "".join(f' became "{text}"' for text in wrong)
    result.check("Same text", bool(reference.text.strip()) and not wrong, shown, prompt=PROMPT)
    ram = min(outcome.stats.peak_ram for outcome in outcomes)
    _check_mostly_spilled(result, "Mostly spilled", ram, size, budget)
    result.figure("Launches", outcomes[0].stats.launches_text())
