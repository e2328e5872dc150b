"""ExLlamaV3 with the weights in VRAM, and a cache of 65,536 tokens in RAM.

usage: python exllama.py MODEL_DIRECTORY PROMPT
"""

import sys

from exllamav3 import Config, Generator, Model, Tokenizer

import greenboost
from greenboost.exllamav3 import RamCache

if len(sys.argv) != 3:
    sys.exit(__doc__)
directory, prompt = sys.argv[1:]
config = Config.from_directory(directory)
model = Model.from_config(config)
# Before load(), which allocates it.
cache = RamCache(model, max_num_tokens=65536)
model.load()

generator = Generator(model, cache, Tokenizer.from_config(config))
print(generator.generate(prompt, max_new_tokens=64, add_bos=True))
print(f"{greenboost.stats().ram_bytes >> 20} MiB of RAM")
