"""Answers a question about a long text, with the weights in VRAM and the KV cache in RAM.

usage: python long_context.py MODEL FILE QUESTION
"""

import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import greenboost
from greenboost.transformers import RamCache

if len(sys.argv) != 4:
    sys.exit(__doc__)
name, file, question = sys.argv[1:]
tokenizer = AutoTokenizer.from_pretrained(name)
model = AutoModelForCausalLM.from_pretrained(name, dtype="auto", device_map="auto")

chat = [{"role": "user", "content": f"{Path(file).read_text()}\n\n{question}"}]
inputs = tokenizer.apply_chat_template(
    chat, add_generation_prompt=True, return_dict=True, return_tensors="pt"
).to(model.device)
length = inputs["input_ids"].shape[1]

cache = RamCache(model.config, reserve=length + 64)
output = model.generate(**inputs, past_key_values=cache, max_new_tokens=64, do_sample=False)

print(tokenizer.decode(output[0, length:], skip_special_tokens=True))
ram, vram = greenboost.stats().ram_bytes, torch.cuda.memory_allocated()
print(f"{cache.get_seq_length()} tokens: {ram >> 20} MiB of RAM and {vram >> 20} MiB of VRAM")
