"""The weights that give a model of random weights the routing of a trained one."""

import math

import numpy as np
from numpy.typing import NDArray

from bench.shapes import Routing

Floats = NDArray[np.float32]


def _wander(noise: Floats, tokens: float) -> Floats:
    """Makes each row keep a part of the one before, and leaves the variance at 1."""
    kept = math.exp(-1 / tokens)
    noise[1:] *= math.sqrt(1 - kept**2)
    for row in range(1, len(noise)):
        noise[row] += kept * noise[row - 1]
    return noise


class Story:
    def __init__(self, routing: Routing, tokens: int, width: int, rng: np.random.Generator) -> None:
        def normal(*shape: int) -> Floats:
            return rng.standard_normal(shape, np.float32)

        own = normal(tokens, width)
        self.embeddings = own * math.sqrt(1 - routing.fixed - routing.slow - routing.fast)
        self.embeddings += normal(width) * math.sqrt(routing.fixed)
        for share, time in (routing.slow, routing.slow_tokens), (routing.fast, routing.fast_tokens):
            self.embeddings += _wander(normal(tokens, width), time) * math.sqrt(share)
        # A token's own noise scores its successor highest, so a server that samples stays in the
        # story.
        self.outputs: Floats = np.roll(own, 1, axis=0) / math.sqrt(width)
        self._likeness = routing.likeness
        self._rng = rng
        self._norm = normal(width)

    def next_norm(self) -> Floats:
        """Each router's norm differs a little from the last, so that guesses are at times wrong.

        Larger outputs of the blocks would do that too, but deep layers would lose their recency.
        """
        fresh = self._rng.standard_normal(len(self._norm), np.float32)
        self._norm = self._likeness * self._norm + math.sqrt(1 - self._likeness**2) * fresh
        return self._norm
