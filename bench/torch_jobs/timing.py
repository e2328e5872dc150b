"""What the jobs share: how they start, and how they time a step and print it.

step TEST SECONDS DIGEST     a step that counts, and the digest of what it computed
warm-up TEST SECONDS DIGEST  the same for a step before those
result NAME DIGEST           something else that must be the same in every run
unfit TEST                   a peer that has run out of its VRAM
peak BYTES                   the most that tensors held at once
"""

import hashlib
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

DEVICE = "cuda"
# The first step loads kernels and allocates, and the second is the first that repeats another.
WARM_UP = 2
TIMED = 3

Step = Callable[[], Any]


@contextmanager
def building(dtype: Any) -> Iterator[None]:
    """A model that is made here has its tensors allocated in the order of `.to("cuda")`."""
    torch.set_default_dtype(dtype)
    with torch.device(DEVICE):
        yield
    torch.set_default_dtype(torch.float32)


def scaled(count: int, scale: float) -> int:
    return max(1, round(count * scale))


def digest(tensor: Any) -> str:
    """Takes a tensor of the host's, in a type that NumPy has."""
    if not tensor.isfinite().all() or tensor.min() == tensor.max():
        sys.exit("the results are degenerate, so they would match anything")
    return hashlib.sha256(tensor.numpy().tobytes()).hexdigest()


def measure(test: str, step: Step, warm_up: int = WARM_UP, timed: int = TIMED) -> None:
    for kind in ["warm-up"] * warm_up + ["step"] * timed:
        torch.cuda.synchronize()
        start = time.perf_counter()
        output = step()
        torch.cuda.synchronize()
        seconds = time.perf_counter() - start
        print(kind, test, seconds, digest(output.cpu().float()), flush=True)


def main(jobs: Mapping[str, Callable[..., None]]) -> None:
    # As on a GeForce card. cuDNN's attention does not even repeat its own results.
    torch.backends.cuda.enable_cudnn_sdp(False)
    # A convolution that was chosen by its speed would round differently from run to run.
    torch.backends.cudnn.benchmark = False
    torch.backends.cudnn.deterministic = True
    torch.manual_seed(1)
    job, *numbers = sys.argv[1:]
    jobs[job](*map(float, numbers))
    print("peak", torch.cuda.max_memory_allocated())
