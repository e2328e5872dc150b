"""llama-server: four requests at once, and a slot that is saved and restored."""

import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.llama_server import PROGRAM, serving
from bench.logits_cases import small_budget
from bench.report import Result
from bench.shapes import SMALL_VOCABULARY
from bench.shim import Settings, read_stats
from bench.suite import Suite, check_fast_path
from bench.units import size_text
from bench.web import Client

PROMPT_LENGTHS = (700, 150, 40, 3)
# Several times the budget, so that the slots lie in both VRAM and RAM.
CONTEXT = 131072
PREDICTED = 24
SLOT_FILE = "slot.bin"

# For each token, the likeliest few with their log-probabilities.
Answer = list[tuple[int, list[tuple[int, float]]]]


@dataclass(frozen=True)
class Transcript:
    parallel: list[Answer]
    slots_used: int
    saved: bytes
    continued: Answer
    restored: Answer
    recomputed: int  # tokens of the prompt, after the slot was restored


def _request(prompt: object, **more: object) -> dict[str, object]:
    fixed = {"n_predict": PREDICTED, "seed": 1, "n_probs": 5, "ignore_eos": True}
    return {"prompt": prompt, **fixed, **more}


def _answer(reply: Any) -> Answer:
    return [
        (token["id"], [(other["id"], other["logprob"]) for other in token["top_logprobs"]])
        for token in reply["completion_probabilities"]
    ]


def _converse(client: Client, directory: Path) -> Transcript:
    rng = random.Random(1)
    prompts = [rng.choices(range(SMALL_VOCABULARY - 1), k=length) for length in PROMPT_LENGTHS]
    # In one message, so that they are batched alike in every run: a batch's size changes logits.
    replies = client.ask("/completion", _request(prompts))
    # Build 7700 gives them in any order, and does not number them.
    replies.sort(key=lambda reply: -reply["tokens_evaluated"])
    slots = [reply["id_slot"] for reply in replies]

    # The slot holds the prompt and all of its answer but the last token.
    longer = prompts[0] + [token for token, _ in _answer(replies[0])]
    client.ask(f"/slots/{slots[0]}?action=save", {"filename": SLOT_FILE})
    continued = client.ask("/completion", _request(longer, id_slot=slots[0]))
    client.ask(f"/slots/{slots[1]}?action=restore", {"filename": SLOT_FILE})
    restored = client.ask("/completion", _request(longer, id_slot=slots[1]))
    return Transcript(
        [_answer(reply) for reply in replies],
        len(set(slots)),
        (directory / SLOT_FILE).read_bytes(),
        _answer(continued),
        _answer(restored),
        restored["timings"]["prompt_n"],
    )


def _serve(suite: Suite, model: Path, settings: Settings | None) -> tuple[Transcript, Path | None]:
    rig = suite.rig
    flags = ["-fa", "on", "-c", str(CONTEXT), "-np", str(len(PROMPT_LENGTHS)), "--cache-ram", "0"]
    flags += ["--slot-save-path", f"{rig.scratch}/"]
    with serving(rig, model, settings, flags) as server:
        return _converse(server.client, rig.scratch), server.stats


def llama_server(suite: Suite, result: Result, name: str) -> None:
    if not (suite.rig.llama.programs / PROGRAM).exists():
        result.skipped = "this llama.cpp has no llama-server"
        return
    model, weights = suite.model(name)
    # Its scratch has a mask for the whole context, and logits for each slot.
    budget = suite.budget(2 * small_budget(weights, tokens=2))
    ours, path = _serve(suite, model, Settings(vram=budget))
    theirs, _ = _serve(suite, model, None)
    assert path
    stats = read_stats(path)

    text = f"{size_text(stats.peak_ram)} in RAM, with {size_text(budget)} of VRAM"
    result.check("Spilled", stats.peak_ram > budget, text)
    check_fast_path(result, "Fast path used", True, stats)
    whole = [len(answer) for answer in ours.parallel] == [PREDICTED] * ours.slots_used
    result.check(
        "Parallel requests: same tokens and probabilities",
        whole and ours.parallel == theirs.parallel,
        f"{ours.slots_used} slots",
    )
    result.check("Saved slot: same bytes", ours.saved == theirs.saved, size_text(len(ours.saved)))
    result.check(
        "Restored into another slot: same continuation",
        ours.restored == ours.continued == theirs.continued and ours.recomputed == 1,
        f"{ours.recomputed} of the prompt's tokens computed",
    )
