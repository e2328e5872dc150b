"""llama-server as the README starts it, against itself all in VRAM and with its expert cache."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bench import peer
from bench.digests import Output
from bench.jobs import Job, Meter
from bench.llama_server import answer_rows, serving, why_no_server
from bench.report import Headline, Result
from bench.shim import Settings, read_stats
from bench.suite import Suite, check_fast_path, check_same
from bench.units import size_text

FLAGS = ("-c", "8192")
PROMPT = 512
# The first answer is compared, and warms the caches. The second is timed, and so has no
# probabilities, which cost the server a sort of the whole vocabulary for each token.
COMPARED, TIMED = 128, 384


@dataclass(frozen=True)
class Served:
    output: Output
    prompt: float  # tokens a second
    decode: float
    peak_vram: int
    stats: Path | None


def _request(start: int, tokens: int) -> dict[str, object]:
    prompt = list(range(start, start + PROMPT))
    return {"prompt": prompt, "n_predict": tokens, "seed": 1, "ignore_eos": True}


def _serve(
    suite: Suite,
    result: Result,
    label: str,
    model: Path,
    how: Settings | None,
    flags: Sequence[str] = (),
) -> Served:
    meter, cache = Meter(suite.rig), str(suite.rig.scratch)
    with serving(suite.rig, model, how, [*FLAGS, *flags], XDG_CACHE_HOME=cache) as server:
        compared = server.client.ask("/completion", _request(0, COMPARED) | {"n_probs": 5})
        meter.sample()
        timed = server.client.ask("/completion", _request(2 * PROMPT, TIMED))
        meter.sample()
    rows = [*answer_rows("the first answer", compared), f"the second answer: {timed['content']}"]
    prompt, decode = (timed["timings"][f"{test}_per_second"] for test in ("prompt", "predicted"))
    vram = meter.take_peak()
    text = f"prompt {prompt:.1f} tokens/s, decode {decode:.1f} tokens/s, {size_text(vram)} of VRAM"
    result.figure(label, text, prompt=prompt, decode=decode, vram=vram)
    return Served(Output(rows), prompt, decode, vram, server.stats)


def _cache_flags(suite: Suite, name: str, native: Served, shim: Served) -> str:
    """With what the model's own case has found. Without that, the cache is a little large."""
    tuning = suite.tuned.get(name, peer.Tuning())
    room = peer.room_for_cache(suite.model(name)[1], native.peak_vram, shim.peak_vram)
    job = Job(0, cache=room - tuning.scratch, cpu_share=tuning.cpu_share)
    return peer.cache_flags(job) + f" -t {tuning.threads}" * bool(tuning.threads)


def llama_server(suite: Suite, result: Result, name: str) -> None:
    result.skipped = why_no_server(suite.rig)
    if result.skipped:
        return
    model, weights = suite.model(name)
    suite.rig.card.require_room(weights.gpu)
    settings = Settings(vram=suite.budget(), report=None)
    shim = _serve(suite, result, f"GreenBoost in {size_text(suite.budget())}", model, settings)
    assert shim.stats
    stats = read_stats(shim.stats)
    check_fast_path(result, "Fast path used", True, stats)
    result.figure("Expert cache", f"{stats.hit_rate:.1%} hits, {size_text(stats.cache_bytes)}")

    native = _serve(suite, result, "All in VRAM", model, None)
    same = check_same(result, native.output, shim.output, stats, "Same tokens and probabilities")
    row = Headline("llama-server, MoE decode", native.decode, shim.decode, same)
    if suite.rig.llama.has_expert_cache and not suite.skip & {"peer", "cache"}:
        with result.catching("llama.cpp's cache"):
            flags = _cache_flags(suite, name, native, shim)
            pinned = [*flags.split(), "--load-mode", "none"]
            own = _serve(suite, result, f"llama.cpp, `{flags}`", model, None, pinned)
            row = replace(row, peer=own.decode, flags=flags)
    result.headlines.append(row)
