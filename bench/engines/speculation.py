"""Requests to a llama-server that drafts, whose drafts are at times right and at times wrong."""

import re
from dataclasses import dataclass
from pathlib import Path

from bench.engines import slots
from bench.llama_server import answer_rows
from bench.web import Client

# The story's tokens in each prompt.
PROMPTS = (range(100, 140), range(1000, 1600))
PREDICTED = 48
# The story's next token has a logit near 24, and the others' are near 0. At this temperature it is
# drawn about two times in three, so that a wrong draft has to be taken back in most steps.
TEMPERATURE = 2.5

_REQUEST = {
    "n_predict": PREDICTED,
    "seed": 1,
    "n_probs": 5,
    "ignore_eos": True,
    "samplers": ["temperature"],
    "temperature": TEMPERATURE,
}


@dataclass(frozen=True)
class Drafts:
    made: int  # tokens
    accepted: int


def flags(draft: Path | None) -> list[str]:
    """Without a draft model, the model's own layer of MTP drafts."""
    kind = ["draft-simple", "-md", str(draft), "-ngld", "999"] if draft else ["draft-mtp"]
    drafting = ["--spec-type", *kind, "--spec-draft-n-max", "3", "--spec-draft-p-min", "0"]
    return [*slots.FLAGS, "-c", "2048", "-np", "1", *drafting]


def spilled(log: str) -> bool:
    """Unless GreenBoost's debug log shows one model spilling, and nothing of it that drafts."""
    found = re.findall(r"of the weights at (\w+), [1-9]\d* tensors have spilled, (\d+) of", log)
    return len({model for model, _ in found}) != 1 or any(int(count) for _, count in found)


def converse(client: Client) -> tuple[list[str], Drafts]:
    """A row for each token, and one for each answer's drafts, which show the draft's own errors."""
    rows, made, accepted = [], 0, 0
    for turn, prompt in enumerate(PROMPTS):
        reply = client.ask("/completion", {"prompt": list(prompt), **_REQUEST})
        drafts = Drafts(*(reply["timings"].get(key, 0) for key in ("draft_n", "draft_n_accepted")))
        rows += [*answer_rows(f"request {turn}", reply), f"the drafts of request {turn}: {drafts}"]
        made, accepted = made + drafts.made, accepted + drafts.accepted
    return rows, Drafts(made, accepted)
