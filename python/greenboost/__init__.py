"""Puts CUDA tensors in RAM on purpose, with no copy.

The KV caches are in greenboost.transformers and greenboost.exllamav3, which need those libraries.
"""

from greenboost._native import Error
from greenboost._placement import placement
from greenboost._stats import Stats, stats
from greenboost._tensor import Tensor, empty

__all__ = ["Error", "Stats", "Tensor", "empty", "placement", "stats"]
