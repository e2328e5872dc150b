"""Flux's step without GreenBoost, with the weights offloaded to pinned RAM in each of its ways."""

import gc
from functools import partial
from typing import Any

import torch
from diffusers import FluxTransformer2DModel

from bench.torch_jobs import timing
from bench.torch_jobs.flux import Image, transformer
from bench.torch_jobs.prefetch import Prefetcher
from bench.torch_jobs.timing import DEVICE, measure
from bench.units import MIB

# More buffers let the copies run further ahead, and leave less room for weights that stay.
BUFFERS = (3, 6, 12)
# PyTorch rounds a large allocation up to this.
SEGMENT = 2 * MIB
# A peer that has filled its budget to the byte gets so much more before it fails.
LEEWAY = 32 * MIB


def _in_ram(config: Any, weights: dict[str, Any]) -> Any:
    """A new model over the same weights. The last one's VRAM is given back first."""
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    with torch.device("meta"):
        model = FluxTransformer2DModel.from_config(config).eval()
    model.load_state_dict(weights, assign=True)
    return model


def _by_hand(buffers: int, vram: int, model: Any) -> Image:
    prefetcher, image = Prefetcher(model, buffers), Image(model)
    # One step with nothing resident shows how much VRAM is left for weights.
    image.step()
    prefetcher.keep(max(0, vram - torch.cuda.max_memory_reserved()) // SEGMENT * SEGMENT)
    image.begin()
    return image


def _in_groups(level: str, model: Any) -> Image:
    model.enable_group_offload(
        torch.device(DEVICE),
        offload_type=f"{level}_level",
        num_blocks_per_group=1,
        use_stream=True,
        record_stream=True,
    )
    return Image(model)


def offloads(scale: float, budget: float) -> None:
    model, vram = transformer(scale), int(budget)
    config = model.config
    weights = {
        name: torch.empty(weight.shape, dtype=weight.dtype, pin_memory=True).copy_(weight)
        for name, weight in model.state_dict().items()
    }
    del model
    torch.cuda.set_per_process_memory_fraction((vram + LEEWAY) / torch.cuda.mem_get_info()[1])
    peers = {f"by-hand-{count}": partial(_by_hand, count, vram) for count in BUFFERS}
    peers |= {f"diffusers-{level}": partial(_in_groups, level) for level in ("block", "leaf")}
    for name, prepare in peers.items():
        try:
            measure(name, prepare(_in_ram(config, weights)).step)
        except torch.OutOfMemoryError:
            print("unfit", name)


if __name__ == "__main__":
    with torch.no_grad():
        timing.main({"offloads": offloads})
