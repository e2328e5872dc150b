"""Files of routing: those that --record writes, and two formats in which others publish theirs."""

import csv
import json
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench import BenchError
from bench.routing.policies import Routing

DECODING = "1"


@dataclass(frozen=True)
class Trace:
    routing: Routing
    experts: int  # in a layer
    forecast: Routing | None = None


def _recorded(path: Path) -> Trace:
    with np.load(path) as file:
        return Trace(file["routing"], int(file["experts"]), file["forecast"])


def _table(path: Path) -> Trace:
    """BigMoeOnEdge's has a row for each expert used. Its prompts do not go through a cache."""
    text = path.read_text()
    experts = re.search(r"^#.* n_expert=(\d+)", text, re.MULTILINE)
    if not experts:
        raise ValueError("no comment gives n_expert")
    tokens: dict[tuple[str, str], dict[str, list[int]]] = {}
    for row in csv.DictReader(line for line in text.splitlines() if not line.startswith("#")):
        if row["phase"] == DECODING:
            layers = tokens.setdefault((row["turn"], row["step"]), {})
            layers.setdefault(row["layer"], []).append(int(row["expert"]))
    routing = [list(layers.values()) for layers in tokens.values()]
    return Trace(np.array(routing, np.int16), int(experts[1]))


def _lines(path: Path) -> Trace:
    """WASTE's has a line for each token. It gives no count of experts, so the highest is taken."""
    lines = filter(str.strip, path.read_text().splitlines())
    routing = np.array([json.loads(line)["layers"] for line in lines], np.int16)
    return Trace(routing, int(routing.max()) + 1)


def load(path: Path) -> Trace:
    reader = {".csv": _table, ".jsonl": _lines}.get(path.suffix, _recorded)
    malformed = (EOFError, KeyError, OverflowError, TypeError, ValueError, csv.Error)
    try:
        trace = reader(path)
        routing = trace.routing
        if routing.ndim != 3 or not routing.size:
            raise ValueError("it has no experts by token and layer")
        if routing.min() < 0 or routing.max() >= trace.experts:
            raise ValueError(f"it names an expert that is not one of {trace.experts}")
    except (OSError, zipfile.BadZipFile, *malformed) as error:
        raise BenchError(f"{path} is not a trace; --record writes one: {error}") from error
    return trace
