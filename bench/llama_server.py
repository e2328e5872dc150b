"""A llama-server of the benchmark's own, on a free port."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bench.child import Child, Command
from bench.rig import Rig
from bench.shim import Settings
from bench.web import HOST, Client

PROGRAM = "llama-server"


@dataclass(frozen=True)
class Server:
    client: Client
    child: Child
    stats: Path | None  # under GreenBoost; it is written when the server stops


def why_no_server(rig: Rig) -> str:
    """The reason to skip a case that needs the server; empty if there is none."""
    return "" if (rig.llama.programs / PROGRAM).exists() else f"this llama.cpp has no {PROGRAM}"


def answer_rows(label: str, reply: Any) -> list[str]:
    """For each token of an answer, the likeliest few with their log-probabilities."""
    return [
        f"{label}, token {at}: {token['id']} "
        + " ".join(f"{other['id']}={other['logprob']!r}" for other in token["top_logprobs"])
        for at, token in enumerate(reply["completion_probabilities"])
    ]


@contextmanager
def serving(
    rig: Rig,
    model: Path,
    settings: Settings | None,
    flags: Sequence[str] = (),
    prefix: Sequence[str] = (),
    **env: str,
) -> Iterator[Server]:
    """`prefix` is the words of a command that runs the rest."""
    client = Client(rig.spawner.timeout)
    argv: list[str | Path] = [rig.llama.programs / PROGRAM, "-m", model, *flags]
    argv += ["--host", HOST, "--port", str(client.port)]
    command, stats = Command(PROGRAM, argv, env), None
    if settings:
        command, stats = rig.under_shim(command, settings)
    with rig.spawner.start(replace(command, argv=[*prefix, *command.argv])) as child:
        child.wait_until(lambda: client.answers("/health"))
        yield Server(client, child, stats)
        child.stop()
