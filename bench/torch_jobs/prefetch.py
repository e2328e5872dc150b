"""A hand-written offload, which keeps what fits in VRAM and streams the other matrices ahead."""

import itertools
from functools import partial
from typing import Any

import torch

from bench.torch_jobs.timing import DEVICE


class Prefetcher:
    """Takes a model in pinned RAM, and at first streams the matrices of all its linear layers.

    The host runs far ahead of the GPU. So a copy that is queued on a second stream when its layer
    is called starts as soon as its buffer has been read, which is `buffers` matrices early.
    """

    def __init__(self, model: Any, buffers: int) -> None:
        layers = [layer for layer in model.modules() if isinstance(layer, torch.nn.Linear)]
        self._matrices = {layer: layer.weight.data for layer in layers}
        self._resident: dict[Any, Any] = {}
        for layer in layers:
            del layer.weight
            layer.forward = partial(self._forward, layer)
        model.to(DEVICE)
        largest = max(self._matrices.values(), key=torch.numel).flatten()
        self._ring = itertools.cycle(
            [(torch.empty_like(largest, device=DEVICE), torch.cuda.Event()) for _ in range(buffers)]
        )
        self._stream = torch.cuda.Stream()
        # The buffers may be memory that earlier kernels are still using.
        self._stream.wait_stream(torch.cuda.current_stream())

    def keep(self, size: int) -> None:
        """Leaves so many bytes in VRAM, spread evenly, so that the link has no long pause."""
        share = size / sum(matrix.nbytes for matrix in self._matrices.values())
        room, used, due = torch.empty(size, dtype=torch.uint8, device=DEVICE), 0, 0.0
        for layer, matrix in self._matrices.items():
            due += share * matrix.nbytes
            if used + matrix.nbytes <= due:
                place = room[used : used + matrix.nbytes].view(matrix.dtype).view_as(matrix)
                self._resident[layer] = place.copy_(matrix)
                used += matrix.nbytes

    def _forward(self, layer: Any, inputs: Any) -> Any:
        if layer in self._resident:
            return torch.nn.functional.linear(inputs, self._resident[layer], layer.bias)
        matrix = self._matrices[layer]
        buffer, read = next(self._ring)
        weight = buffer[: matrix.numel()].view_as(matrix)
        with torch.cuda.stream(self._stream):
            read.wait()
            weight.copy_(matrix, non_blocking=True)
        torch.cuda.current_stream().wait_stream(self._stream)
        outputs = torch.nn.functional.linear(inputs, weight, layer.bias)
        read.record()
        return outputs
