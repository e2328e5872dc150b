"""Diffusion, training and generation in PyTorch, with the real libraries and random weights.

Each program is run as `python3 -m bench.torch_jobs.NAME JOB SCALE [NUMBER...]`, and knows nothing
of GreenBoost. timing.py says what it prints.
"""
