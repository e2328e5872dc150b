"""A model's header alone, in a sparse file of the right size: all that greenboost plan reads."""

import os
from dataclasses import replace
from pathlib import Path

from bench.shapes import Model
from bench.writer import padded, write_header


def write_outline(model: Model, path: Path) -> Path:
    # A whole vocabulary takes seconds to write.
    write_header(replace(model, metadata=model.metadata | {"vocab_size": 64}), path)
    data = sum(padded(tensor.size) for tensor in model.tensors)
    os.truncate(path, padded(path.stat().st_size) + data)
    return path
