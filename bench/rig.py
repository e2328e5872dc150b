"""The machine and the programs that every measurement needs."""

import copy
import itertools
from dataclasses import replace
from pathlib import Path

from bench import BenchError
from bench.card import Card
from bench.child import Command, Spawner
from bench.llama import Llama, find_programs
from bench.shim import Settings, wrap

BUILT = ("greenboost", "libgreenboost_cuda.so", "bench/card", "bench/logits", "bench/timed")


class Rig:
    def __init__(self, llama: Path, build: Path, spawner: Spawner, scratch: Path) -> None:
        programs = find_programs(llama)
        for name in BUILT:
            if not (build / name).exists():
                raise BenchError(f"{build / name} is missing; make bench LLAMA={llama} builds it")
        self._build = build.absolute()
        self._runs = itertools.count()
        self.scratch = scratch
        self.greenboost = self._build / "greenboost"
        self.timed = self._build / "bench/timed"
        self.package = self._build / "python"
        self.spawner = spawner
        self.card = Card(self._build / "bench/card", spawner)
        self.llama = Llama(programs, self._build / "bench/logits", spawner)

    def logging_to(self, log: Path | None) -> "Rig":
        """The same rig, for children that have a log of their own."""
        rig = copy.copy(self)
        rig.spawner = replace(self.spawner, log=log)
        return rig

    def under_shim(self, command: Command, settings: Settings) -> tuple[Command, Path]:
        """The command under GreenBoost, and the file in which it will leave its stats."""
        stats = self.scratch / f"stats-{next(self._runs)}.json"
        return wrap(command, settings, self._build, stats), stats
