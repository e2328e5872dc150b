"""Writes a model as a GGUF file."""

from pathlib import Path

import numpy as np
from gguf import GGUF_DEFAULT_ALIGNMENT, GGUFReader, GGUFWriter

from bench.fill import Filler, router
from bench.shapes import Fill, Model


def _write_header(model: Model, path: Path) -> None:
    writer = GGUFWriter(path, model.architecture)
    writer.add_name(model.family)
    writer.add_tokenizer_model("no_vocab")
    for key, value in model.metadata.items():
        name = f"{model.architecture}.{key}"
        if isinstance(value, bool):
            writer.add_bool(name, value)
        elif isinstance(value, int):
            writer.add_uint32(name, value)
        else:
            writer.add_float32(name, value)
    for tensor in model.tensors:
        # Any dtype but uint8 says that the shape counts values, not bytes.
        writer.add_tensor_info(
            tensor.name, tensor.shape[::-1], np.dtype(np.float32), tensor.size, tensor.type
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()


def write_model(model: Model, path: Path) -> None:
    _write_header(model, path)
    filler = Filler(model.skew)
    # GGUFWriter wants each tensor as one array, which would cost a second copy of every byte.
    with path.open("ab") as file:
        for tensor in model.tensors:
            file.write(bytes(-file.tell() % GGUF_DEFAULT_ALIGNMENT))
            file.writelines(filler.pieces(tensor))
        file.write(bytes(-file.tell() % GGUF_DEFAULT_ALIGNMENT))


def write_routers(model: Model, path: Path) -> None:
    """Turns the file of another model of the same family into this one's."""
    offsets = {tensor.name: tensor.data_offset for tensor in GGUFReader(path).tensors}
    with path.open("r+b") as file:
        for tensor in model.tensors:
            if tensor.fill == Fill.ROUTER:
                file.seek(offsets[tensor.name])
                file.write(router(tensor, model.skew).data)
