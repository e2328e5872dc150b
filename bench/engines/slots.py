"""A conversation that leaves the cells of four slots mixed in llama-server's unified cache."""

import hashlib
import random
from collections.abc import Iterator
from pathlib import Path

from bench.catalogue import SMALL_VOCABULARY
from bench.llama_server import answer_rows
from bench.web import Client

# For each request in turn, its slot and the tokens that it adds to that slot.
TURNS = ((2, 300), (0, 5000), (3, 40), (1, 3000), (0, 2000), (2, 700), (3, 2))
PREDICTED = 12
SLOT_FILE = "slot.bin"
SAVED_SLOT = 2
# Without a cache in RAM, a slot keeps its cells while another is served. Checkpoints and the
# warm-up add batches whose sizes differ from build to build.
FLAGS = ["--cache-ram", "0", "--ctx-checkpoints", "0", "--no-warmup"]
FLAGS += ["-fa", "on", "-ngl", "999", "-t", "1"]

_REQUEST = {"n_predict": PREDICTED, "seed": 1, "n_probs": 5, "ignore_eos": True}


def converse(client: Client, directory: Path) -> Iterator[str]:
    """Yields a row for each token of each answer. `directory` is where slots are saved."""
    rng = random.Random(1)
    histories: dict[int, list[int]] = {slot: [] for slot, _ in TURNS}

    def complete(label: str, prompt: object, **more: int) -> Iterator[str]:
        replies = client.ask("/completion", {"prompt": prompt, **_REQUEST, **more})
        replies = replies if isinstance(replies, list) else [replies]
        # Build 7700 gives several in any order.
        for reply in sorted(replies, key=lambda reply: reply["id_slot"]):
            slot = reply["id_slot"]
            histories[slot] += [token["id"] for token in reply["completion_probabilities"]]
            yield from answer_rows(f"{label}, slot {slot}", reply)

    for turn, (slot, added) in enumerate(TURNS):
        histories[slot] += rng.choices(range(SMALL_VOCABULARY - 1), k=added)
        yield from complete(f"request {turn}", histories[slot], id_slot=slot)
    # In one message, so that they are batched alike in every run: a batch's size changes logits.
    yield from complete("all at once", [histories[slot] for slot in sorted(histories)])

    client.ask(f"/slots/{SAVED_SLOT}?action=save", {"filename": SLOT_FILE})
    yield f"the saved slot: {hashlib.sha256((directory / SLOT_FILE).read_bytes()).hexdigest()}"
    client.ask(f"/slots/{SAVED_SLOT}?action=restore", {"filename": SLOT_FILE})
    yield from complete("restored", histories[SAVED_SLOT], id_slot=SAVED_SLOT)
