"""Results, and how they are shown: as they come, as Markdown and as JSON."""

import json
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from bench import BenchError

_START = time.monotonic()


def progress(message: str) -> None:
    # With the newline in it, so that the lines of two threads do not mix.
    print(f"[{time.monotonic() - _START:4.0f} s] {message}\n", end="", flush=True)


@dataclass(frozen=True)
class Row:
    label: str
    text: str
    passed: bool | None  # None for a figure, which cannot fail
    values: dict[str, object]

    def shown(self) -> str:
        verdict = {None: "", True: "yes", False: "**NO**"}[self.passed]
        return ": ".join(part for part in (verdict, self.text) if part)


@dataclass(frozen=True)
class Headline:
    """A row of the first table in docs/performance.md. Speeds are in tokens a second."""

    title: str
    native: float
    ours: float
    identical: bool
    peer: float | None = None
    flags: str = ""  # the peer's

    def cells(self) -> list[str]:
        def speed(value: float) -> str:
            return f"{value:.0f}" if value >= 1000 else f"{value:.1f}"

        peer, ratio = "", ""
        if self.peer:
            # A peer without flags is the engine as it is, and then a percent matters.
            form = "**{:.2f}x**" if self.flags else "**{:.1%}**"
            peer, ratio = speed(self.peer), form.format(self.ours / self.peer)
        flags, same = f"`{self.flags}`" * bool(self.flags), "yes" if self.identical else "**NO**"
        share = f"{self.ours / self.native:.0%}"
        return [speed(self.native), peer, speed(self.ours), ratio, share, same, flags]


@dataclass
class Result:
    """One case's rows. They are added as they are measured, so that an error loses none."""

    name: str
    rows: list[Row] = field(default_factory=list)
    headlines: list[Headline] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    skipped: str = ""
    seconds: float = 0.0

    def figure(self, label: str, text: str, **values: object) -> None:
        self._add(Row(label, text, None, values))

    def check(self, label: str, passed: bool, text: str = "", **values: object) -> None:
        self._add(Row(label, text, passed, values))

    def _add(self, row: Row) -> None:
        self.rows.append(row)
        progress(f"  {row.label}: {row.shown()}")

    @contextmanager
    def catching(self, what: str) -> Iterator[None]:
        """Records an error and goes on, since the measurements still to come are costly."""
        try:
            yield
        except (BenchError, OSError) as error:
            self.fail(f"{what}: {error}")
        except Exception as error:
            self.fail(f"{what}: {error!r}\n{traceback.format_exc()}")

    def fail(self, message: str) -> None:
        self.errors.append(message)
        progress(f"  ERROR in {message}")

    @property
    def status(self) -> str:
        if self.errors or any(row.passed is False for row in self.rows):
            return "failed"
        return "skipped" if self.skipped else "passed"


def _line(*cells: str) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in cells) + " |"


def headlines(cases: list[Result]) -> list[str]:
    head = ["Case", "`BENCH_ARGS`", "All in VRAM", "Own offload", "GreenBoost", "Ratio"]
    head += ["Share of all in VRAM", "Same logits", "The engine's best settings"]
    rows = [_line(h.title, f"`{case.name}`", *h.cells()) for case in cases for h in case.headlines]
    return [_line(*head), "|---" * len(head) + "|", *rows, ""] if rows else []


def tally(cases: list[Result]) -> str:
    statuses = [case.status for case in cases]
    return ", ".join(f"{statuses.count(name)} {name}" for name in ("passed", "failed", "skipped"))


def markdown(setup: Result, cases: list[Result]) -> str:
    lines = [_line("Case", "Measure", "Result"), "|---|---|---|"]
    for result in (setup, *cases):
        rows = [(row.label, row.shown()) for row in result.rows]
        rows += [("**Error**", error.splitlines()[0]) for error in result.errors]
        if result.skipped:
            rows.append(("Skipped", result.skipped))
        lines += [_line("" if index else result.name, *row) for index, row in enumerate(rows)]

    counts = []
    for status in ("passed", "failed", "skipped"):
        names = [case.name for case in cases if case.status == status]
        listed = f" ({', '.join(names)})" if names and status != "passed" else ""
        counts.append(f"{len(names)} {status}{listed}")
    return "\n".join([*lines, "", *headlines(cases), ", ".join(counts)])


def write_json(path: Path, setup: Result, cases: list[Result]) -> None:
    document = {
        "setup": [asdict(row) for row in setup.rows],
        "cases": [asdict(case) | {"status": case.status} for case in cases],
    }
    path.write_text(json.dumps(document, indent=1) + "\n")
