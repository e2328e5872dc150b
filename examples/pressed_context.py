"""As long_context.py, but kvpress drops half of the text's keys and values. That loses some detail.

usage: python pressed_context.py MODEL FILE QUESTION
"""

import sys
from pathlib import Path

from kvpress import KnormPress
from transformers import pipeline

import greenboost
from greenboost.transformers import RamCache

if len(sys.argv) != 4:
    sys.exit(__doc__)
name, file, question = sys.argv[1:]
ask = pipeline("kv-press-text-generation", model=name, dtype="auto", device_map="auto")

cache = RamCache(ask.model.config)
press = KnormPress(compression_ratio=0.5)
print(ask(Path(file).read_text(), question=question, press=press, cache=cache)["answer"])
print(f"{cache.get_seq_length()} tokens kept: {greenboost.stats().ram_bytes >> 20} MiB of RAM")
