"""Programs that use the Python package with real libraries.

usage: libraries.py NAME cuda|cpu

PyTorch cannot use the simulator. So with "cpu" it computes on the CPU's view of the same memory.
"""

import copy
import gc
import json
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import greenboost

MIB = 1 << 20
DEVICE = sys.argv[2]


def held():
    return greenboost.stats().ram_bytes


def import_torch():
    import torch

    from greenboost import _torch

    def cpu_view(shape, dtype, device):
        with torch.inference_mode(False):
            return torch.from_dlpack(greenboost.empty(shape, dtype).cpu())

    if DEVICE == "cpu":
        _torch.empty = cpu_view
    torch.manual_seed(1)
    return torch


def torch_views():
    torch = import_torch()
    for name in greenboost._tensor._DTYPES:
        made = greenboost.empty((2, 3), getattr(torch, name))
        view = torch.from_dlpack(made if DEVICE == "cuda" else made.cpu())
        assert (view.dtype, view.stride(), view.device.type) == (
            getattr(torch, name),
            (3, 1),
            DEVICE,
        )
    del made, view
    assert held() == 0

    made = greenboost.empty(MIB, torch.int32)
    tensor = torch.from_dlpack(made if DEVICE == "cuda" else made.cpu())
    array = np.from_dlpack(made.cpu())
    del made
    array[:] = 2
    assert tensor.sum().item() == 2 * MIB
    assert tensor.add_(1)[0].item() == array.min() == array.max() == 3
    del array
    assert (tensor.sum().item(), held(), torch.cuda.memory_allocated()) == (3 * MIB, 4 * MIB, 0)
    del tensor
    assert held() == 0


def cupy_views():
    import cupy

    made = greenboost.empty(MIB, cupy.int32)
    tensor, array = cupy.from_dlpack(made), np.from_dlpack(made.cpu())
    array[:] = 2
    assert int(tensor.sum()) == 2 * MIB
    tensor += 1
    cupy.cuda.Device().synchronize()
    assert array.min() == array.max() == 3
    del made, tensor, array

    with greenboost.placement("ram"):
        inside = cupy.empty(4 * MIB, cupy.int32)
    outside = cupy.ones_like(inside)
    inside[:] = outside
    assert (int(inside.sum()), held()) == (4 * MIB, 16 * MIB)
    del inside
    assert held() == 0


def torch_placement():
    torch = import_torch()

    def lands_in_ram():
        before = held()
        tensors.append(torch.empty(32 * MIB, dtype=torch.uint8, device="cuda"))
        return held() - before == 32 * MIB

    # Leaves a freed block of VRAM, which PyTorch would like to reuse.
    tensors, others = [], []
    assert not lands_in_ram()
    tensors.clear()
    with greenboost.placement("ram"):
        assert lands_in_ram()
        with greenboost.placement("vram"):
            assert not lands_in_ram()
        assert lands_in_ram()
        thread = threading.Thread(target=lambda: others.append(lands_in_ram()))
        thread.start()
        thread.join()
        moved = torch.arange(MIB).cuda()
    assert others == [False]
    assert not lands_in_ram()
    assert moved.sum().item() == MIB * (MIB - 1) // 2

    with pytest.raises(torch.OutOfMemoryError, match="raise --ram"), greenboost.placement("ram"):
        torch.empty(1 << 34, dtype=torch.uint8, device="cuda")
    del moved
    tensors.clear()
    torch.cuda.empty_cache()
    assert held() == 0


def torch_placement_refused():
    import_torch()
    with pytest.raises(greenboost.Error, match="native allocator"), greenboost.placement("ram"):
        pass


def small_model(**changes):
    """Its weights are large enough that the output depends on all of the context."""
    import transformers

    shape = {"hidden_size": 128, "intermediate_size": 128, "head_dim": 64, "vocab_size": 500}
    layers = {"num_hidden_layers": 3, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.Qwen3Config(initializer_range=0.2, **shape | layers | changes)
    return transformers.Qwen3ForCausalLM(config).to(DEVICE).eval()


def generation():
    torch = import_torch()
    from transformers import DynamicCache

    from greenboost.transformers import RamCache

    def generate(model, cache, ids, **options):
        torch.manual_seed(2)
        options = {"max_new_tokens": 20, "attention_mask": (ids != 0).long(), **options}
        output = model.generate(
            ids, past_key_values=cache, return_dict_in_generate=True, output_logits=True, **options
        )
        return output.sequences, torch.stack(output.logits)

    def compare(model, ids, ram_options=None, **options):
        cache = RamCache(model.config, **ram_options or {})
        tokens, logits = generate(model, cache, ids, **options)
        expected = generate(model, DynamicCache(config=model.config), ids, **options)
        assert torch.equal(tokens, expected[0]), options
        # In place, the strides differ, and with them perhaps the kernel.
        assert cache.layers[-1]._in_place or torch.equal(logits, expected[1]), options
        assert len(tokens[0, -20:].unique()) > 5
        return cache

    plain = small_model()
    kinds = ["sliding_attention", "sliding_attention", "full_attention"]
    windows = small_model(use_sliding_window=True, sliding_window=16, layer_types=kinds)
    ids = torch.randint(1, 500, (2, 40), device=DEVICE)
    ids[1, :7] = 0

    compare(plain, ids[:1], max_new_tokens=300)
    compare(plain, ids, do_sample=True)
    compare(plain, ids, num_beams=3)
    compare(plain, ids[:1].repeat(1, 2), prompt_lookup_num_tokens=4, eos_token_id=500)
    compare(plain, ids[:1], {"in_place": True})
    compare(small_model().bfloat16(), ids, {"reserve": 45})
    compare(small_model(attn_implementation="eager"), ids)
    gc.collect()
    assert held() == 0
    cache = compare(windows, ids)
    assert held() == 2 * 2 * MIB
    del cache

    # A prefix that was filled in inference mode, and is reused through copies.
    prefix = RamCache(plain.config)
    with torch.inference_mode():
        plain(ids[:1, :30], past_key_values=prefix)
    expected = generate(plain, DynamicCache(config=plain.config), ids[:1])[0]
    gc.collect()
    before, twin = held(), copy.deepcopy(prefix)
    assert held() == 2 * before > 0
    for cache in (twin, prefix):
        assert torch.equal(generate(plain, cache, ids[:1])[0], expected)


def cache_operations():
    """Whatever is done to it, it holds what the default cache does."""
    torch = import_torch()
    from transformers import DynamicCache

    from greenboost.transformers import RamCache

    config = small_model(num_hidden_layers=1).config
    ours, theirs, rng = RamCache(config), DynamicCache(config=config), np.random.default_rng(1)

    def replace(cache, change):
        layer = cache.layers[0]
        layer.keys, layer.values = change(layer.keys), change(layer.values)

    batch = 2
    for step in range(300):
        length, action = theirs.get_seq_length(), rng.integers(7)
        count, order = int(rng.integers(1, length + 2)), torch.randperm(batch, device=DEVICE)
        new = [torch.randn(batch, 2, rng.integers(1, 400), 8, device=DEVICE)] * 2
        new[1] = new[1][..., :4] + 1
        for cache in (ours, theirs):
            if action < 2 or not length:
                assert torch.equal(cache.update(*new, 0)[1], cache.layers[0].values)
            elif action == 2:
                cache.crop(-min(count, length))
            elif action == 3:
                cache.reorder_cache(order)
            elif action == 4:
                replace(cache, lambda states, count=count: states[:, :, count // 2 :])
            elif action == 5:
                replace(cache, lambda states: states[:, :, ::2])
            elif batch > 2:
                cache.batch_select_indices(order[:2])
            else:
                cache.batch_repeat_interleave(2)
        batch = len(theirs.layers[0].keys)
        assert ours.get_seq_length() == theirs.get_seq_length(), step
        assert torch.equal(ours.layers[0].keys, theirs.layers[0].keys), step
        assert torch.equal(ours.layers[0].values, theirs.layers[0].values), step

    cache, states = RamCache(config), torch.ones(2, 2, 5, 8, device=DEVICE)
    cache.update(states, states, 0)
    with pytest.raises(ValueError, match=r"cannot take \(1, 2, 5, 8\)"):
        cache.update(states[:1], states[:1], 0)
    huge = states[:, :, :1].expand(2, 2, 1 << 30, 8)
    with pytest.raises(MemoryError, match="raise --ram"):
        cache.update(states, huge, 0)
    assert torch.equal(cache.update(states, states, 0)[0], states.repeat(1, 1, 2, 1))


def flat_vram():
    torch = import_torch()
    from greenboost.transformers import RamCache

    model = small_model().bfloat16()
    cache, used = RamCache(model.config), set()
    ids = torch.randint(500, (1, 1024), device=DEVICE)
    with torch.no_grad():
        for _ in range(16):
            model(ids, past_key_values=cache, logits_to_keep=1)
            used.add(torch.cuda.memory_allocated())
    assert len(used) == 1
    assert held() >= 16 * 1024 * 3 * 2 * 2 * 64 * 2


def pressed():
    torch = import_torch()
    from kvpress import KnormPress, SnapKVPress
    from transformers import DynamicCache

    from greenboost.transformers import RamCache

    model = small_model(head_dim=256)
    ids = torch.randint(500, (1, 2001), device=DEVICE)
    for press in (KnormPress(0.75), SnapKVPress(0.75)):
        logits = []
        for cache in (DynamicCache(config=model.config), RamCache(model.config)):
            with torch.no_grad():
                with press(model):
                    model(ids[:, :-1], past_key_values=cache)
                logits.append(model(ids[:, -1:], past_key_values=cache).logits)
        assert torch.equal(*logits)
        # Before it was pressed, each of the six took 6 MiB.
        assert (cache.get_seq_length(), held()) == (501, 6 * 2 * MIB)


def exllama_pages():
    """The cache's own classes under a real model's description. No weights and no kernels."""
    torch = import_torch()
    from exllamav3 import Cache, CacheLayer_quant, Config, Model

    from greenboost.exllamav3 import RamCache

    shape = {"hidden_size": 256, "intermediate_size": 256, "vocab_size": 512, "hidden_act": "silu"}
    layers = {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
    about = {"architectures": ["LlamaForCausalLM"], "rms_norm_eps": 1e-5, **shape, **layers}
    Path("config.json").write_text(json.dumps(about))
    model, device = Model.from_config(Config.from_directory(".")), torch.device(DEVICE, 0)

    for options in ({}, {"layer_type": CacheLayer_quant, "k_bits": 4, "v_bits": 6}):
        caches = RamCache(model, 512, **options), Cache(model, 512, **options)
        pairs = list(zip(*(cache.layers.values() for cache in caches), strict=True))
        for ours, theirs in pairs:
            ours.alloc(device)
            theirs.alloc(device)
            assert ours.device == theirs.device
        tensors = [cache.get_all_tensors() for cache in caches]
        assert all(a.dtype == b.dtype and torch.equal(a, b) for a, b in zip(*tensors, strict=True))
        assert held() == len(tensors[0]) * 2 * MIB
        del tensors
        with pytest.raises(greenboost.Error, match="tensor_p"):
            pairs[0][0].tp_export(None)
        for ours, _ in pairs:
            ours.free()
        assert held() == 0


def exllama_generation():
    """Both caches belong to one model, so the same kernels read them."""
    torch = import_torch()
    from exllamav3 import ArgmaxSampler, Cache, Config, Generator, Job, Model, Tokenizer

    from greenboost.exllamav3 import RamCache

    write_model()
    config = Config.from_directory("model")
    model = Model.from_config(config)
    caches = RamCache(model, 2048), Cache(model, 2048)
    model.load()
    ids, logits = torch.randint(256, (1, 700)), []
    for cache in caches:
        generator, rows = Generator(model, cache, Tokenizer.from_config(config)), []
        generator.enqueue(Job(ids, max_new_tokens=12, sampler=ArgmaxSampler(), return_logits=True))
        while generator.num_remaining_jobs():
            rows += [result["logits"] for result in generator.iterate() if "logits" in result]
        logits.append(torch.cat(rows, dim=1)[0, :, :256])
    assert logits[0].isfinite().all()
    assert not torch.equal(logits[0][0], logits[0][1])
    assert torch.equal(*logits)
    assert held() == 2 * 16 * 2 * MIB


def write_model():
    """For the examples: random weights, 480 MiB of them on a GPU, and a token for each byte."""
    import tokenizers
    import transformers

    alphabet = [*sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), "<s>", "</s>"]
    core = tokenizers.Tokenizer(tokenizers.models.BPE({t: i for i, t in enumerate(alphabet)}, []))
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = tokenizers.decoders.ByteLevel()
    template = "{% for message in messages %}{{ message.content }}{% endfor %}"
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token="</s>", chat_template=template
    ).save_pretrained("model")

    width, layers = (1024, 16) if DEVICE == "cuda" else (256, 2)
    shape = {"hidden_size": width, "intermediate_size": 4 * width, "num_hidden_layers": layers}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 128}
    tokens = {"vocab_size": 384, "bos_token_id": 256, "eos_token_id": 257}
    config = transformers.LlamaConfig(max_position_embeddings=65536, **shape, **heads, **tokens)
    transformers.LlamaForCausalLM(config).bfloat16().save_pretrained("model")
    Path("text").write_text("The quick brown fox jumps over the lazy dog. " * 20)


globals()[sys.argv[1]]()
