"""A real llama.cpp under GreenBoost against the same all in VRAM: `python3 -m bench.engines`."""
