"""The text that `greenboost compare` sends, cut into tokens of a model's story.

Only token ids that follow one another are routed as real text is. Spelled by the letter, the text
would use few experts, and every reply would go over the same stretch of the story.
"""

import itertools
import json
import re
from pathlib import Path

from bench.shapes import STORY

SOURCE = Path(__file__).parents[1] / "tools/compare/passage.h"
# Other cases send this, forwards and backwards, and no piece may change how it is read.
SPELLED = "a model that is larger than its card reads every one of these letters as a token"
# A reply to that ends long before this id.
FIRST_ID = STORY // 2
# With this the text has about as many tokens as in a real vocabulary.
SHORTEST = 3


def text() -> str:
    """The header has it as C strings, which make up the inside of a JSON string."""
    strings = re.findall(r'^\t(".*")', SOURCE.read_text(), re.MULTILINE)
    return str(json.loads('"' + "".join(map(json.loads, strings)) + '"'))


def pieces() -> list[str]:
    """Each occurs only once in the text, so a tokenizer that looks for them finds them in order."""
    whole, cuts = text(), [0]
    for end in range(len(whole) - SHORTEST):
        piece = whole[cuts[-1] : end]
        unique = whole.find(piece) == whole.rfind(piece) and piece not in SPELLED + SPELLED[::-1]
        if unique and len(piece) >= SHORTEST:
            cuts.append(end)
    return [whole[start:end] for start, end in itertools.pairwise([*cuts, len(whole)])]
