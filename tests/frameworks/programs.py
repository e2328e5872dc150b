"""Programs for real frameworks. `programs.py NAME` prints digests of what that one computes.

Each holds twice the budget that test_frameworks.py gives it, or more.
"""

import hashlib
import sys

MIB = 1 << 20
BALLAST = 1024 * MIB


def show(array):
    """Degenerate results would match whatever the GPU had read, so they end the program."""
    import numpy as np

    values = np.asarray(array)
    assert np.isfinite(values).all()
    assert values.min() < values.max()
    print(hashlib.sha256(values.tobytes()).hexdigest())


def show_tensor(tensor):
    show(tensor.detach().float().cpu().numpy())


def perceptron(layers, width=4096):
    import torch

    torch.manual_seed(1)
    with torch.device("cuda"):
        blocks = [(torch.nn.Linear(width, width), torch.nn.LayerNorm(width)) for _ in range(layers)]
        model = torch.nn.Sequential(
            *(part for block in blocks for part in (*block, torch.nn.GELU()))
        )
        return model, torch.randn(64, width)


def generate():
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    # Its decoding differs from one run to the next even without the shim.
    torch.backends.cuda.enable_cudnn_sdp(False)
    torch.manual_seed(1)
    config = LlamaConfig(
        vocab_size=16384,
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=10,
        num_attention_heads=16,
        num_key_value_heads=4,
    )
    with torch.device("meta"):
        model = LlamaForCausalLM(config).to(torch.bfloat16)
    model = model.to_empty(device="cpu").eval()
    model.model.rotary_emb = type(model.model.rotary_emb)(config)
    # Slices of one pool, because drawing every weight would take most of the test's time.
    pool = (torch.randn(40_000_000) * 0.02).bfloat16()
    with torch.no_grad():
        for index, weight in enumerate(model.parameters()):
            values = pool[index * 1009 :][: weight.numel()].view_as(weight)
            weight.copy_(values + (weight.dim() == 1))
    assert sum(weight.nbytes for weight in model.parameters()) >= 1280 * MIB

    model.to("cuda")
    prompt = torch.randint(config.vocab_size, (1, 300)).cuda()
    output = model.generate(
        prompt,
        min_new_tokens=12,
        max_new_tokens=12,
        do_sample=True,
        output_logits=True,
        return_dict_in_generate=True,
    )
    show_tensor(output.sequences)
    show_tensor(torch.cat(output.logits))


def train():
    import torch

    model, batch = perceptron(layers=5)
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(3):
        optimizer.zero_grad()
        (model(batch) - batch).square().mean().backward()
        optimizer.step()
    for weight in model.parameters():
        show_tensor(weight.flatten()[:: 97 if weight.dim() > 1 else 1])


def compiled():
    import torch

    model, batch = perceptron(layers=18)
    # Otherwise it chooses among reductions by timing them, and they round differently.
    fast = torch.compile(model, options={"triton.cudagraphs": True, "deterministic": True})
    with torch.no_grad():
        for step in range(4):
            show_tensor(fast(batch + step))


def graphs():
    import torch

    model, batch = perceptron(layers=18)
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        model(batch)
        with torch.cuda.graph(graph):
            result = model(batch)
        # Each of these displaces weights that the graph points at.
        later = []
        for _ in range(3):
            later.append(torch.randn(16 * MIB, device="cuda"))
            batch.add_(later[-1][: batch.numel()].view_as(batch))
            graph.replay()
            show_tensor(result)


def triton_kernel():
    import torch
    import triton
    import triton.language as tl

    @triton.jit
    def blend(source, target, count, size: tl.constexpr):
        at = tl.program_id(0) * size + tl.arange(0, size)
        mixed = tl.load(source + at) * 3 + tl.load(source + count - 1 - at)
        tl.store(target + at, mixed)

    torch.manual_seed(1)
    source = torch.randn(BALLAST // 4, device="cuda")
    target = torch.empty_like(source)
    blend[(source.numel() // 1024,)](source, target, source.numel(), size=1024)
    show_tensor(target[::257])


def _weights_and_step(layers=72, width=2048):
    """The step multiplies by each weight, after `before` has been given its number."""
    import torch

    torch.manual_seed(1)
    with torch.device("cuda"):
        weights = [torch.randn(width, width).div_(width**0.5) for _ in range(layers)]
        batch = torch.randn(2048, width)

    def step(before=lambda index: None):
        result = batch
        for index, weight in enumerate(weights):
            before(index)
            result = torch.tanh(result @ weight)
        return result[::16]

    for _ in range(2):
        step()
    return weights, step


def tables():
    """A kernel changes each weight just before its product, and is never given its address."""
    import torch
    import triton
    import triton.language as tl

    @triton.jit
    def enter(table, index, weight):
        tl.store(table + index, weight.to(tl.int64))

    @triton.jit(do_not_specialize=["index"])
    def change(table, index, size: tl.constexpr):
        weight = tl.load(table + index).to(tl.pointer_type(tl.float32))
        at = weight + tl.program_id(0) * size + tl.arange(0, size)
        tl.store(at, 0.001 - tl.load(at))

    weights, step = _weights_and_step()
    mapped = torch.tensor([weight.data_ptr() for weight in weights]).pin_memory()
    built = torch.zeros_like(mapped, device="cuda")
    for index, weight in enumerate(weights):
        enter[(1,)](built, index, weight)
    blocks = (weights[0].numel() // 1024,)
    for table in (mapped.cuda(), mapped, built):
        show_tensor(step(lambda index, table=table: change[blocks](table, index, size=1024)))
        show_tensor(step())


def changed_in_place():
    import torch

    weights, step = _weights_and_step()
    down, up = torch.randn(2, 16, len(weights[0]), device="cuda") / 32
    saved = (weights[0] * 1.5).cpu().pin_memory()
    side = torch.cuda.Stream()

    def on_the_side(index):
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            weights[index].mul_(-1.01)
        torch.cuda.current_stream().wait_stream(side)

    def merge(index):
        weights[index].addmm_(down.T, up)

    show_tensor(step(merge))
    show_tensor(step(on_the_side))
    # As an optimiser whose learning rate starts from nothing.
    for rate in (0, 0.01):
        torch._foreach_mul_(weights, 1 + rate)
        show_tensor(step())
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = step(merge)
    for _ in range(2):
        graph.replay()
        show_tensor(result)
        show_tensor(step(lambda index: weights[index].copy_(saved, non_blocking=True)))


def cupy_arrays():
    import cupy

    values = cupy.random.default_rng(1).standard_normal((BALLAST // 16384, 4096), cupy.float32)
    show((values.T @ values).get())
    show(cupy.sort(values[:, :64].ravel()).get())
    show((values * 2).sum(axis=1).get())


def jax_arrays():
    import jax

    values = jax.random.normal(jax.random.key(1), (BALLAST // 32768, 4096))
    assert values.device.platform == "gpu"
    show(jax.jit(lambda x: jax.numpy.tanh(x).T @ x)(values))
    show(jax.grad(lambda x: jax.numpy.sin(x).sum())(values)[::509])


def _double(tensor):
    import torch

    tensor.mul_(2)
    torch.cuda.synchronize()


def sharing():
    """Under the shim the first tensor is native, the second can move, and the third has spilled."""
    import torch
    import torch.multiprocessing

    context = torch.multiprocessing.get_context("spawn")
    for size in (MIB // 2, 4 * MIB, BALLAST):
        tensor = torch.ones(size // 4, device="cuda")
        child = context.Process(target=_double, args=(tensor,))
        child.start()
        child.join()
        print("doubled" if bool((tensor == 2).all()) else "unchanged")


if __name__ == "__main__":
    globals()[sys.argv[1]]()
