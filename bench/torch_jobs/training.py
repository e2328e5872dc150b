"""Times steps of training, in mixed precision, on a new random batch each."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from bench.torch_jobs import timing

# It returns the loss, and one row of logits.
Forward = Callable[[], tuple[Any, Any]]


def _step(forward: Forward, optimiser: Any) -> Any:
    with torch.autocast(timing.DEVICE, torch.bfloat16):
        loss, logits = forward()
    sample = torch.cat([loss.detach()[None], logits.detach().float()])
    # The row is a view, which would keep all the logits through the backward pass.
    del logits
    loss.backward()
    optimiser.step()
    optimiser.zero_grad()
    return sample


def train(forward: Forward, optimiser: Any, timed: int = timing.TIMED) -> None:
    # Otherwise some gradients, such as flash attention's, are summed in no fixed order.
    torch.use_deterministic_algorithms(True)
    # That would also fill each new tensor, which is traffic that no user's job has.
    torch.utils.deterministic.fill_uninitialized_memory = False
    timing.measure("training", partial(_step, forward, optimiser), timed=timed)
    # The bits of each row are summed on the GPU, because hashing gigabytes would take seconds.
    weights = (weight.detach() for group in optimiser.param_groups for weight in group["params"])
    rows = (weight.reshape(len(weight), -1).view(torch.int32) for weight in weights)
    sums = torch.cat([bits.sum(1, dtype=torch.int32) for bits in rows])
    print("result weights", timing.digest(sums.cpu()))
