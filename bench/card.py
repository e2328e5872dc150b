"""The GPU, through the program built from card.c."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench import BenchError
from bench.child import Command, Spawner, fields
from bench.nvml import Nvml
from bench.units import GIB, size_option, size_text

# What llama.cpp takes besides its weights: CUDA's context, scratch and a short KV cache.
PROCESS_OVERHEAD = 3 * GIB // 2


@dataclass(frozen=True)
class Link:
    """Bytes a second, from pinned RAM to VRAM. On a shared host the two can be far apart."""

    best: float
    mean: float

    def __str__(self) -> str:
        return f"{self.best / 1e9:.1f} GB/s at best, and {self.mean / 1e9:.1f} on average"


class Card:
    def __init__(self, program: Path, spawner: Spawner) -> None:
        self._program = program
        self._spawner = spawner
        facts = fields(spawner.run(Command("the GPU query", [program, "describe"])))
        self.free = int(facts["free"])
        self.nvml = Nvml(facts["bus_id"])
        self.description = f"{facts['name']}, driver {self.nvml.driver_version()}"

    def link_speed(self) -> Link:
        speeds = fields(self._spawner.run(Command("the link test", [self._program, "link"])))
        return Link(float(speeds["best"]), float(speeds["mean"]))

    def require_room(self, weights: int) -> None:
        if weights + PROCESS_OVERHEAD > self.free:
            raise BenchError(
                f"the all-in-VRAM run needs {size_text(weights + PROCESS_OVERHEAD)}, and the card "
                f"has {size_text(self.free)} free; use a smaller --scale"
            )

    @contextmanager
    def held_except(self, size: int) -> Iterator[int]:
        """Has another process hold the rest of the card. Yields the VRAM that is then free."""
        command = Command("the holder", [self._program, "hold", size_option(size)])
        # It has to outlast the run beside it.
        with self._spawner.start(command, timeouts=2) as holder:
            yield int(fields(holder.wait_for("free "))["free"])
            holder.finish()

    @contextmanager
    def taken_in_steps(self, step: int, steps: int) -> Iterator[int]:
        """Has another process take VRAM, and hold it. Yields how much it got."""
        argv: list[str | Path] = [self._program, "take", *map(size_option, (step, step * steps))]
        with self._spawner.start(Command("the rival", argv)) as rival:
            yield int(fields(rival.wait_for("taken "))["taken"])
            rival.finish()
