"""A model's header alone, in a sparse file of the right size: all that greenboost plan reads."""

import os
from dataclasses import replace
from pathlib import Path

from gguf import GGUF_DEFAULT_ALIGNMENT

from bench.shapes import Model
from bench.writer import write_header


def _padded(size: int) -> int:
    return size + -size % GGUF_DEFAULT_ALIGNMENT


def write_outline(model: Model, path: Path) -> Path:
    # A whole vocabulary takes seconds to write.
    write_header(replace(model, metadata=model.metadata | {"vocab_size": 64}), path)
    data = sum(_padded(tensor.size) for tensor in model.tensors)
    os.truncate(path, _padded(path.stat().st_size) + data)
    return path
