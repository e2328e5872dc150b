"""diffusers' Flux, in the shapes of FLUX.1-dev, for images of 1,024 by 1,024 pixels."""

from typing import Any

import torch
from diffusers import AutoencoderKL, FluxTransformer2DModel
from transformers import T5Config, T5EncoderModel

from bench.torch_jobs import timing
from bench.torch_jobs.timing import DEVICE, building, measure, scaled

DOUBLE_BLOCKS, SINGLE_BLOCKS, ENCODER_LAYERS = 19, 38, 24
TRANSFORMER = {"guidance_embeds": True}
# This is T5 1.1 XXL.
ENCODER = {
    "d_model": 4096,
    "d_ff": 10240,
    "num_heads": 64,
    "d_kv": 64,
    "feed_forward_proj": "gated-gelu",
}
VAE = {
    "down_block_types": ("DownEncoderBlock2D",) * 4,
    "up_block_types": ("UpDecoderBlock2D",) * 4,
    "block_out_channels": (128, 256, 512, 512),
    "layers_per_block": 2,
    "latent_channels": 16,
    "use_quant_conv": False,
    "use_post_quant_conv": False,
}
TEXT_TOKENS = 512
# An image has so many tokens each way, and a token is two by two of the VAE's latents.
SIDE = 64
GUIDANCE = 3.5
# Of each image. This is the default of diffusers' FluxPipeline.
STEPS = 28
STRIDE = 1 / STEPS
LATER_IMAGES = 2


def transformer(scale: float) -> Any:
    double, single = scaled(DOUBLE_BLOCKS, scale), scaled(SINGLE_BLOCKS, scale)
    with building(torch.bfloat16):
        model = FluxTransformer2DModel(num_layers=double, num_single_layers=single, **TRANSFORMER)
    return model.eval()


class Image:
    """Latents that each step changes in place, so that a CUDA graph can replay the step."""

    def __init__(self, model: Any, text: Any = None) -> None:
        self._model = model
        config = model.config
        torch.manual_seed(2)
        with building(torch.bfloat16):
            if text is None:
                text = torch.randn(1, TEXT_TOKENS, config.joint_attention_dim)
            self.latents = torch.empty(1, SIDE**2, config.in_channels)
            self._time = torch.empty(1)
            side = torch.arange(float(SIDE))
            self._given = {
                "encoder_hidden_states": text,
                "pooled_projections": torch.randn(1, config.pooled_projection_dim),
                "guidance": torch.full((1,), GUIDANCE, dtype=torch.float32),
                "img_ids": torch.cartesian_prod(torch.zeros(1), side, side),
                "txt_ids": torch.zeros(TEXT_TOKENS, 3),
            }
        self.begin()

    def begin(self, seed: int = 0) -> None:
        self.latents.normal_(generator=torch.Generator(DEVICE).manual_seed(seed))
        self._time.fill_(1)

    def step(self) -> Any:
        velocity = self._model(self.latents, timestep=self._time, **self._given).sample
        self._time.sub_(STRIDE)
        return self.latents.sub_(velocity, alpha=STRIDE)


def steps(scale: float) -> None:
    image = Image(transformer(scale))
    measure("eager", image.step)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        image.step()

    def replay() -> Any:
        graph.replay()
        return image.latents

    image.begin()
    measure("graph", replay, warm_up=1)


def compiled(scale: float) -> None:
    model = transformer(scale)
    image = Image(model)
    measure("eager", image.step)
    # Otherwise Inductor chooses among reductions by timing them, and they round differently.
    model.compile_repeated_blocks(fullgraph=True, dynamic=False, options={"deterministic": True})
    image.begin()
    measure("compiled", image.step)


def images(scale: float, height: float) -> None:
    """The VAE decodes the share `height` of the rows, because it has no layers to leave out."""
    config = T5Config(num_layers=scaled(ENCODER_LAYERS, scale), **ENCODER)
    with building(torch.bfloat16):
        encoder = T5EncoderModel(config).eval()
    model = transformer(scale)
    with building(torch.bfloat16):
        vae = AutoencoderKL(**VAE).eval()
    prompt = torch.randint(config.vocab_size, (1, TEXT_TOKENS), device=DEVICE)
    image = Image(model, encoder(prompt).last_hidden_state)

    def decode() -> Any:
        tokens = image.latents.mT.unflatten(2, (SIDE, SIDE))[:, :, : scaled(SIDE, height)]
        return vae.decode(torch.pixel_shuffle(tokens.contiguous(), 2)).sample

    measure("first-image", image.step, warm_up=0, timed=STEPS)
    measure("vae", decode, warm_up=1, timed=0)
    for seed in range(LATER_IMAGES):
        image.begin(1 + seed)
        measure("later-images", image.step, warm_up=0, timed=STEPS)
        measure("vae", decode, warm_up=0, timed=1)


if __name__ == "__main__":
    with torch.no_grad():
        timing.main({"steps": steps, "compiled": compiled, "images": images})
