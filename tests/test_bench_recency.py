"""The routing of the benchmark's models, against what is published for trained ones."""

from dataclasses import replace

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from gguf import GGUFReader, dequantize

from bench import BenchError, catalogue, fill, recency, shapes
from bench.shapes import Experts, Heads, Model
from bench.store import Store

LAYERS = 6
TOKENS = 1536


def written(directory, like):
    """Returns a narrow model with the routing and the count of experts of a real one."""
    model = Model("narrow", "qwen3moe", 1024, like.routing)
    experts = Experts(like.number("expert_count"), 8, 1)
    shapes.qwen3moe(model, [(Type.F16,) * 3] * LAYERS, Heads(1, 1, 32), experts, TOKENS)
    tensors = GGUFReader(Store(directory).provide(model)).tensors
    return model, {tensor.name: dequantize(tensor.data, tensor.tensor_type) for tensor in tensors}


def write_trace(path, tensors):
    """As trace.c would, if the blocks added nothing to the embeddings."""
    with path.open("wb") as file:
        for batch in tensors["token_embd.weight"].reshape(3, recency.TRACED.prompt, -1):
            for layer in range(LAYERS):
                inputs = batch * tensors[f"blk.{layer}.ffn_norm.weight"]
                scores = inputs @ tensors[f"blk.{layer}.ffn_gate_inp.weight"].T
                np.array([layer, *scores.shape, inputs.shape[1]], np.int32).tofile(file)
                scores.tofile(file)
                inputs[: recency.INPUTS].tofile(file)


@pytest.fixture(autouse=True)
def small_pool(monkeypatch):
    monkeypatch.setattr(fill, "POOL_BLOCKS", 65537)


@pytest.mark.parametrize("name", ["moe", "hybrid"])
def test_routing_is_as_published(tmp_path, name):
    real = catalogue.catalogue(1)[name]
    model, tensors = written(tmp_path, real)
    write_trace(tmp_path / "trace", tensors)
    found = recency.measure(model, tmp_path / "trace")
    published = recency.PUBLISHED[real.architecture]
    assert found.repeats == pytest.approx(published.repeats, abs=0.03)
    assert found.hits == pytest.approx(published.hits, abs=0.04)
    assert found.guessed == pytest.approx(published.guessed, abs=0.02)

    scores = tensors["token_embd.weight"][:-1] @ tensors["output.weight"].T
    assert (scores.argmax(axis=1) == np.arange(1, TOKENS)).all()


def test_a_trace_of_one_batch_is_refused(tmp_path):
    model, tensors = written(tmp_path, catalogue.catalogue(1)["moe"])
    trace = tmp_path / "trace"
    write_trace(trace, tensors)
    trace.write_bytes(trace.read_bytes()[: trace.stat().st_size // 3])
    with pytest.raises(BenchError, match="two batches"):
        recency.measure(model, trace)


def test_without_a_story_tokens_share_experts_only_by_chance(tmp_path):
    model, tensors = written(tmp_path, replace(catalogue.catalogue(1)["moe"], routing=None))
    write_trace(tmp_path / "trace", tensors)
    found = recency.measure(model, tmp_path / "trace")
    assert found.repeats == pytest.approx(8 / 128, abs=0.02)
    assert found.hits == pytest.approx(recency.CACHED, abs=0.05)
    assert found.guessed == 1
