"""Writes a model as a GGUF file."""

import string
from pathlib import Path

import numpy as np
from gguf import GGUF_DEFAULT_ALIGNMENT, GGUFWriter, TokenType

from bench.fill import Filler, router
from bench.shapes import Fill, Model


def _add_tokenizer(writer: GGUFWriter, size: int) -> None:
    """Servers need one. A letter is a token, and the rest are numbered words, all in ASCII."""
    space, newline = "\u0120", "\u010a"
    tokens = [space, newline, f"{space}w", *string.ascii_lowercase]
    tokens += [f"{space}w{number}" for number in range(len(tokens), size - 1)]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen2")
    writer.add_token_list([*tokens, "<|endoftext|>"])
    writer.add_token_types([TokenType.NORMAL] * len(tokens) + [TokenType.CONTROL])
    writer.add_token_merges([f"{space} w"])
    writer.add_bos_token_id(size - 1)
    writer.add_eos_token_id(size - 1)
    writer.add_add_bos_token(False)


def write_header(model: Model, path: Path) -> None:
    writer = GGUFWriter(path, model.architecture)
    writer.add_name(model.family)
    if model.adapter:
        writer.add_type("adapter")
        writer.add_string("adapter.type", "lora")
    else:
        _add_tokenizer(writer, model.number("vocab_size"))
    for key, value in model.metadata.items():
        name = f"{model.architecture}.{key}"
        if isinstance(value, list):
            writer.add_array(name, value)
        elif isinstance(value, bool):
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
    write_header(model, path)
    filler = Filler(model.skew)
    # GGUFWriter wants each tensor as one array, which would cost a second copy of every byte.
    with path.open("ab") as file:
        for tensor in model.tensors:
            file.write(bytes(-file.tell() % GGUF_DEFAULT_ALIGNMENT))
            file.writelines(filler.pieces(tensor))
        file.write(bytes(-file.tell() % GGUF_DEFAULT_ALIGNMENT))


def write_routers(model: Model, path: Path) -> None:
    """Turns the file of another model of the same family into this one's."""
    # From the end, because parsing the header's vocabulary takes seconds.
    offset = path.stat().st_size
    with path.open("r+b") as file:
        for tensor in reversed(model.tensors):
            offset -= tensor.size + -tensor.size % GGUF_DEFAULT_ALIGNMENT
            if tensor.fill == Fill.ROUTER:
                file.seek(offset)
                file.write(router(tensor, model.skew).data)
