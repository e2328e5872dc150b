"""Eviction policies, compared on the routing of a trained model. Run as `python3 -m bench.routing`."""
