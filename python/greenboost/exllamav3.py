"""A KV cache for ExLlamaV3 that lives in RAM."""

from functools import partial
from typing import Any, NoReturn

import torch
from exllamav3 import Cache

from greenboost import Error, _torch

__all__ = ["RamCache"]


def _alloc_in_ram(layer: Any, device: Any) -> None:
    """The layer's own alloc() gives the shapes. Autosplit would take a pool's RAM for VRAM."""
    type(layer).alloc(layer, torch.device("meta"))
    try:
        for name, value in list(vars(layer).items()):
            if isinstance(value, torch.Tensor) and value.is_meta:
                setattr(layer, name, _torch.empty(value.shape, value.dtype, device).zero_())
        if any(tensor is not None and tensor.is_meta for tensor in layer.get_tensors()):
            raise Error(f"{type(layer).__name__} keeps its tensors in a way that is not known")
    except BaseException:
        layer.free()
        raise
    layer.device = device


def _refuse_tensor_parallel(*args: object) -> NoReturn:
    raise Error("a RamCache cannot be used with tensor_p, whose workers make their own caches")


class RamCache(Cache):  # type: ignore[misc]
    """Takes the arguments of exllamav3.Cache. Its pages are in RAM, and read there in place.

    The states of recurrent and sliding-window layers, which do not grow, stay in VRAM.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # Not a subclass as layer_type: some attention modules put their own class in its place.
        for layer in self.layers.values():
            layer.alloc = partial(_alloc_in_ram, layer)
            layer.tp_export = _refuse_tensor_parallel
