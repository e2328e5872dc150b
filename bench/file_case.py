"""llama-server with no flags, from its start: with ample RAM, and with too little for the model."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bench import disk, ram_limit
from bench.digests import Output
from bench.disk_case import NO_DISK, PROCESS_RAM
from bench.llama_server import answer_rows, serving, why_no_server
from bench.plan_cases import CARD
from bench.report import Result
from bench.shim import Settings, read_stats
from bench.suite import Suite, check_fast_path, check_same
from bench.units import MIB, size_text

FLAGS = ("-c", "4096")
PROMPT, TOKENS = 1024, 96
# The model is so many times VRAM and RAM together.
EXCESS = 1.5


@dataclass(frozen=True)
class Served:
    output: Output
    first_token: float  # seconds from the start of the process
    prompt: float  # tokens a second
    decode: float
    stats: Path | None


def _serve(
    suite: Suite,
    result: Result,
    label: str,
    model: Path,
    how: Settings | None,
    limiter: Sequence[str] = (),
) -> Served:
    request = {"prompt": list(range(PROMPT)), "seed": 1, "ignore_eos": True, "n_probs": 5}
    cache, start = str(suite.rig.scratch), time.monotonic()
    with serving(suite.rig, model, how, FLAGS, limiter, XDG_CACHE_HOME=cache) as server:
        first = server.client.ask("/completion", request | {"n_predict": 1})
        first_token, loaded = time.monotonic() - start, server.child.bytes_read()
        # The server still has the prompt, so this only decodes.
        rest = server.client.ask("/completion", request | {"n_predict": TOKENS})
        read = server.child.bytes_read() - loaded
    prompt, decode = first["timings"]["prompt_per_second"], rest["timings"]["predicted_per_second"]
    text = f"first token after {first_token:.1f} s and {size_text(loaded)} from the disk; prompt "
    text += f"{prompt:.1f} tokens/s; decode {decode:.1f} tokens/s, which read {size_text(read)}"
    values = {"first_token": first_token, "prompt": prompt, "decode": decode, "read": read}
    result.figure(label, text, **values)
    rows = [*answer_rows("the first answer", first), *answer_rows("the second", rest)]
    return Served(Output(rows), first_token, prompt, decode, server.stats)


def _compare(
    suite: Suite, result: Result, model: Path, limiter: Sequence[str] = ()
) -> tuple[Served, Served | None]:
    """Under a `limiter`, the file starts outside the page cache, so that it is charged there."""
    native = _serve(suite, result, "All in VRAM", model, None)

    def serve(label: str, how: Settings | None) -> Served:
        if limiter:
            disk.drop_from_cache(model)
        return _serve(suite, result, label, model, how, limiter)

    alone = None
    with suite.rig.card.held_except(suite.budget(suite.scaled(CARD))):
        # A cgroup is not charged for the driver's RAM.
        ours = serve("GreenBoost", Settings(report=None, backend="memfd" if limiter else None))
        assert ours.stats
        stats = read_stats(ours.stats)
        check_same(result, native.output, ours.output, stats, "Same tokens and probabilities")
        check_fast_path(result, "Fast path used", True, stats)
        if limiter:
            text = f"{size_text(stats.peak_disk)}, and {size_text(stats.disk_written)} written"
            result.check("Read from its file", stats.peak_disk > stats.disk_written == 0, text)
        if "peer" not in suite.skip:
            suite.rig.llama.require_vector_cpu()
            with result.catching("llama.cpp alone"):
                alone = serve("llama.cpp alone", None)
    return ours, alone


def start(suite: Suite, result: Result, name: str) -> None:
    result.skipped = why_no_server(suite.rig)
    if result.skipped:
        return
    model, weights = suite.model(name)
    suite.rig.card.require_room(weights.gpu)
    ours, alone = _compare(suite, result, model)
    if alone:
        ratio = ours.first_token / alone.first_token
        result.figure("Time to the first token, over llama.cpp's", f"**{ratio:.2f}x**", ratio=ratio)


def larger_than_memory(suite: Suite, result: Result, name: str) -> None:
    result.skipped = why_no_server(suite.rig) if suite.disk else NO_DISK
    if not suite.disk or result.skipped:
        return
    source, weights = suite.model(name)
    suite.rig.card.require_room(weights.gpu)
    ram = max(int(weights.gpu / EXCESS) - suite.budget(suite.scaled(CARD)), 0) // MIB * MIB
    with ram_limit.limited_to(ram + PROCESS_RAM) as limiter:
        if not limiter:
            result.skipped = "RAM cannot be limited here"
            return
        with disk.cold_copy(source, suite.disk) as model:
            speed = disk.read_speed(model)
            text = f"{size_text(ram + PROCESS_RAM)} of RAM, and {speed / 1e9:.2f} GB/s"
            result.figure("The machine", text, ram=ram + PROCESS_RAM, speed=speed)
            ours, alone = _compare(suite, result, model, limiter)
    if alone:
        prompt, decode = ours.prompt / alone.prompt, ours.decode / alone.decode
        text = f"prompt **{prompt:.2f}x**, decode **{decode:.2f}x**"
        result.figure("GreenBoost over llama.cpp's paging", text, prompt=prompt, decode=decode)
