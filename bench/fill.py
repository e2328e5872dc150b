"""Random weights, made about as fast as memory can be copied."""

import math
import zlib
from collections.abc import Iterator

import numpy as np
from gguf import GGML_QUANT_SIZES, dequantize, quantize
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

from bench.shapes import STORY, Fill, Model, Tensor
from bench.story import Floats, Story

Bytes = NDArray[np.uint8]

# A prime, and above a vocabulary's size. Runs of equal length that are cut one after another
# from a ring of this many blocks all start at different places, so no two are the same.
POOL_BLOCKS = 262147

# Each fp16 scale in a block: its offset and its relative size. The second one multiplies the
# minima, and is half the range of the quants so as to centre them.
_SCALES = {
    Type.Q8_0: {0: 1.0},
    Type.IQ4_XS: {0: 1.0},
    Type.IQ3_S: {0: 1.0},
    Type.Q4_K: {0: 1.0, 2: 7.5},
    Type.Q5_K: {0: 1.0, 2: 15.5},
    Type.Q6_K: {208: 1.0},
}
_MXFP4_UNIT_EXPONENT = 127


def _generator(*key: object) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(repr(key).encode()))


def _set_scale(blocks: Bytes, kind: Type, scale: float) -> None:
    if kind == Type.MXFP4:
        blocks[:, 0] = _MXFP4_UNIT_EXPONENT + round(math.log2(scale))
        return
    # Random signs cancel the mean of the types whose quants are not symmetric.
    signs = _generator("signs").choice([-1.0, 1.0], (len(blocks), 1))
    if kind == Type.IQ1_M:
        # Its scale is the top four bits of each of the last four halfwords.
        nibbles = (signs * scale).astype("<f2").view("<u2") >> np.arange(0, 16, 4) & 0xF
        blocks[:, 49::2] = blocks[:, 49::2] & 0xF | nibbles << 4
        return
    for offset, factor in _SCALES[kind].items():
        blocks[:, offset : offset + 2] = (signs * scale * factor).astype("<f2").view(np.uint8)


def random_blocks(kind: Type, deviation: float, count: int, rng: np.random.Generator) -> Bytes:
    """`count` valid blocks, a row each, whose values have about this standard deviation."""
    if kind == Type.F16:
        return rng.normal(0, deviation, (count, 1)).astype("<f2").view(np.uint8)
    size = GGML_QUANT_SIZES[kind][1]
    blocks = np.frombuffer(rng.bytes(count * size), np.uint8).reshape(count, size).copy()
    if kind == Type.Q8_0:
        # No quantiser makes -128, and vector code that negates quants gets it wrong.
        blocks[blocks == 0x80] = 0
    sample = blocks[:1024]
    _set_scale(sample, kind, 1.0)
    _set_scale(blocks, kind, deviation / float(dequantize(sample, kind).std()))
    return blocks


class _Ring:
    def __init__(self, blocks: Bytes) -> None:
        self._blocks = blocks
        self._next = 0

    def take(self, count: int) -> Iterator[Bytes]:
        while count:
            piece = self._blocks[self._next : self._next + count]
            self._next = (self._next + len(piece)) % len(self._blocks)
            count -= len(piece)
            yield piece


def random_floats(tensor: Tensor) -> Floats:
    values = _generator(tensor.name).standard_normal(tensor.shape[::-1], np.float32)
    values *= tensor.deviation
    return values


class Filler:
    """Makes one model's weights. The same tensors in the same order get the same bytes."""

    def __init__(self, model: Model) -> None:
        self._rings: dict[tuple[int, float, int], _Ring] = {}
        tokens = min(STORY, model.number("vocab_size"))
        rng = _generator("story")
        self._story = Story(model.routing, tokens, model.width, rng) if model.routing else None

    def pieces(self, tensor: Tensor) -> Iterator[Bytes]:
        if tensor.type == Type.F32:
            yield self._floats(tensor).view(np.uint8)
            return
        if tensor.fill == Fill.PASSING:
            noise = random_floats(tensor)
            yield quantize(noise + np.eye(*noise.shape, dtype=np.float32), tensor.type)
            return
        blocks = tensor.blocks
        if self._story and tensor.fill in (Fill.EMBEDDING, Fill.OUTPUT):
            rows = self._story.outputs if tensor.fill == Fill.OUTPUT else self._story.embeddings
            yield quantize(rows, tensor.type)
            blocks -= rows.size // GGML_QUANT_SIZES[tensor.type][0]
        yield from self._ring(tensor).take(blocks)

    def _floats(self, tensor: Tensor) -> Floats:
        if tensor.fill == Fill.RANDOM:
            return random_floats(tensor)
        if tensor.fill == Fill.ROUTER_NORM and self._story:
            return self._story.next_norm()
        return np.full(tensor.blocks, tensor.deviation, np.float32)

    def _ring(self, tensor: Tensor) -> _Ring:
        # One for each size of matrix, so that the runs cut from it are of equal length.
        key = (int(tensor.type), tensor.deviation, math.prod(tensor.shape[:2]))
        if key not in self._rings:
            pool = random_blocks(tensor.type, tensor.deviation, POOL_BLOCKS, _generator(key))
            self._rings[key] = _Ring(pool)
        return self._rings[key]
