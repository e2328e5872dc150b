"""Eviction policies, compared on a trained model's routing. Run as `python3 -m bench.routing`."""
