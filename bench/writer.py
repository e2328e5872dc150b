"""Writes a model as a GGUF file."""

import mmap
import string
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from gguf import GGUF_DEFAULT_ALIGNMENT, GGUFWriter, TokenType

from bench import host, passage
from bench.fill import Bytes, Filler
from bench.shapes import STORY, Model


def _add_tokenizer(writer: GGUFWriter, model: Model) -> None:
    """Servers need one. Its tokens are letters, the passage's pieces and numbered words."""
    size = model.number("vocab_size")
    space, newline = "\u0120", "\u010a"
    tokens = [space, newline, f"{space}w", *string.ascii_lowercase]
    tokens += [f"{space}w{number}" for number in range(len(tokens), size - 1)]
    types = [TokenType.NORMAL] * len(tokens)
    if model.routing and size > STORY:
        # Tokens of this type are looked for in a text before it is split into words.
        for number, piece in enumerate(passage.pieces(), passage.FIRST_ID):
            tokens[number], types[number] = piece, TokenType.USER_DEFINED
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen2")
    writer.add_token_list([*tokens, "<|endoftext|>"])
    writer.add_token_types([*types, TokenType.CONTROL])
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
        _add_tokenizer(writer, model)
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


def padded(size: int) -> int:
    return size + -size % GGUF_DEFAULT_ALIGNMENT


def _copy(descriptor: int, offset: int, pieces: list[Bytes]) -> None:
    """Through a mapping, because writes to one file take turns."""
    at = offset % mmap.ALLOCATIONGRANULARITY
    size = at + sum(piece.size for piece in pieces)
    flags = mmap.MAP_SHARED | mmap.MAP_POPULATE
    target = np.frombuffer(mmap.mmap(descriptor, size, flags, offset=offset - at), np.uint8)
    for piece in pieces:
        target[at : at + piece.size] = piece.reshape(-1)
        at += piece.size


def write_model(model: Model, path: Path) -> None:
    write_header(model, path)
    filler, offset, copies = Filler(model), padded(path.stat().st_size), []
    # GGUFWriter wants each tensor as one array, which would cost a second copy of every byte.
    with path.open("r+b") as file, ThreadPoolExecutor(host.processors()) as pool:
        file.truncate(offset + sum(padded(tensor.size) for tensor in model.tensors))
        for tensor in model.tensors:
            copies.append(pool.submit(_copy, file.fileno(), offset, list(filler.pieces(tensor))))
            offset += padded(tensor.size)
    for copy in copies:
        copy.result()
