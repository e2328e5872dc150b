"""A llama-server of the benchmark's own, on a free port."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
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
def started(
    rig: Rig, command: Command, settings: Settings | None, prefix: Sequence[str] = ()
) -> Iterator[Server]:
    """The command lacks only an address. `prefix` is the words of a command that runs the rest."""
    client = Client(rig.spawner.timeout)
    command = replace(command, argv=[*command.argv, "--host", HOST, "--port", str(client.port)])
    stats = None
    if settings:
        command, stats = rig.under_shim(command, settings)
    with rig.spawner.start(replace(command, argv=[*prefix, *command.argv])) as child:
        child.wait_until(lambda: client.answers("/health"))
        yield Server(client, child, stats)
        child.stop()


def serving(
    rig: Rig,
    model: Path,
    settings: Settings | None,
    flags: Sequence[str] = (),
    prefix: Sequence[str] = (),
    **env: str,
) -> AbstractContextManager[Server]:
    command = Command(PROGRAM, [rig.llama.programs / PROGRAM, "-m", model, *flags], env)
    return started(rig, command, settings, prefix)
