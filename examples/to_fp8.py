"""Converts a model that is larger than VRAM to FP8, with NVIDIA's ModelOpt.

usage: greenboost run -- python to_fp8.py MODEL CALIBRATION_FILE OUTPUT_DIRECTORY

It knows nothing of GreenBoost, which makes the GPU look large enough for the whole model.
"""

import sys
from pathlib import Path
from typing import Any

import modelopt.torch.quantization as mtq
import torch
from modelopt.torch.export import export_hf_checkpoint
from transformers import AutoModelForCausalLM, AutoTokenizer

if len(sys.argv) != 4:
    sys.exit(__doc__)
name, file, output = sys.argv[1:]
tokenizer = AutoTokenizer.from_pretrained(name)
device = "cuda" if torch.cuda.is_available() else "cpu"
model = AutoModelForCausalLM.from_pretrained(name, dtype="auto", device_map=device)
tokens = tokenizer(Path(file).read_text(), return_tensors="pt")["input_ids"].to(model.device)


def calibrate(model: Any) -> None:
    # Batches of a fixed size: ModelOpt's own choice would count the added RAM as room.
    for batch in tokens.split(2048, dim=1):
        model(batch, use_cache=False)


model = mtq.quantize(model, mtq.FP8_DEFAULT_CFG, calibrate)
with torch.inference_mode():
    export_hf_checkpoint(model, export_dir=output)
tokenizer.save_pretrained(output)
print(f"Wrote {output}")
