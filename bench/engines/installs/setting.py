"""What the cases of this package share."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench import llama_server
from bench.child import Command
from bench.engines import checks, models
from bench.engines.cases import Case
from bench.engines.runs import Run, Runner
from bench.llama_server import Server, answer_rows, why_no_server
from bench.report import Result, progress
from bench.rig import Rig
from bench.shapes import Model
from bench.shim import FAST_PATH_SAID, Settings
from bench.units import MIB
from bench.web import Client

CONTEXT = 4096
# Less than any of the models, and a quarter of the one that is timed.
VRAM = 1344 * MIB
# More than one micro-batch, and a few tokens.
PROMPTS = (range(1000, 1600), range(100, 105))
REQUEST = {"n_predict": 24, "seed": 1, "n_probs": 5, "ignore_eos": True}
# With these speeds the choice of --report auto does not depend on the machine.
SPEEDS = {"GREENBOOST_LINK_SPEED": "50", "GREENBOOST_RAM_SPEED": "20"}


@dataclass(frozen=True)
class Setting:
    """Where one case runs."""

    runner: Runner
    case: Case
    program: Path
    result: Result

    @property
    def model(self) -> Path:
        return self.runner.store.path_of(self.case.model)

    @property
    def shim(self) -> Settings:
        """Nothing but a small card is given, so that GreenBoost has to choose the fast path."""
        return Settings(self.case.budget, report=None, log="debug" if self.runner.logs else "info")

    def rig(self, label: str) -> Rig:
        logs = self.runner.logs
        return self.runner.rig.logging_to(logs / f"{self.case.name}.{label}.log" if logs else None)

    @contextmanager
    def serving(
        self,
        label: str,
        words: Sequence[str | Path],
        shim: Settings | None,
        env: Mapping[str, str] | None = None,
    ) -> Iterator[Server]:
        command = Command(f"{self.case.name}, {label}", words, {**SPEEDS, **(env or {})})
        with llama_server.started(self.rig(label), command, shim) as server:
            yield server

    def compare(self, reference: list[str], run: Run) -> None:
        found = checks.differs(Run(reference), run)
        faults = [found] * bool(found) + checks.faults(self.case, run)
        self.result.check(self.case.name, not faults, "; ".join([*faults, checks.counts(run)]))


@dataclass(frozen=True)
class Install:
    name: str
    summary: str
    play: Callable[[Setting], None]
    option: str = ""  # gives its program; without one, that is llama-server
    files: tuple[Model, ...] = (models.MOE,)

    def run(self, runner: Runner, programs: Mapping[str, Path | None]) -> Result:
        program = programs.get(self.option, runner.rig.llama.programs / llama_server.PROGRAM)
        lack = why_no_server(runner.rig) if program else f"give its program with {self.option} FILE"
        result = Result(self.name, skipped=lack)
        if lack:
            progress(f"  {self.name}: skipped: {lack}")
        elif program:
            with result.catching(self.name):
                for model in self.files:
                    runner.store.provide(model)
                case = Case(self.name, self.summary, self.files[0], vram=VRAM)
                self.play(Setting(runner, case, program.absolute(), result))
        return result


def converse(client: Client, label: str = "request", **more: Any) -> list[str]:
    return [
        row
        for turn, prompt in enumerate(PROMPTS)
        for row in answer_rows(
            f"{label} {turn}",
            client.ask("/completion", {"prompt": list(prompt), **REQUEST, **more}),
        )
    ]


def logged(rows: list[str], said: str) -> Run:
    """For a process that is killed, and so leaves no statistics."""
    return Run(rows, fast_path_logged=FAST_PATH_SAID in said)
