"""llama.cpp as other programs start it: ollama, its own router, and a client over RPC."""

import fcntl
import os
import socket
import struct
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from bench import llama_server
from bench.child import POLL_SECONDS, Command
from bench.engines import models
from bench.engines.installs.setting import CONTEXT, Setting, converse, logged
from bench.ollama_cases import RELEASE_SECONDS
from bench.shim import Settings
from bench.web import HOST, Client

# What ollama has given a runner since 0.30, for a model without a projector or a draft.
OLLAMA_FLAGS = f"""--no-webui --offline -c {CONTEXT} -np 1 --log-verbosity 4 --no-log-prefix
    --no-log-timestamps --no-jinja --chat-template chatml --flash-attn auto -b 512 -ub 512
    --context-shift --keep 4""".split()
SWAPS = ("dense", "moe", "dense")
_FLOCK = "hhqqi"


class Ledger:
    """One of the case's own, in a directory that holds nothing else."""

    def __init__(self, setting: Setting) -> None:
        self.path = Path(tempfile.mkdtemp(dir=setting.runner.rig.scratch)) / "ledger"
        self.env = {"GREENBOOST_LEDGER": str(self.path)}

    def _is_claimed(self) -> bool:
        if not self.path.exists():
            return False
        with self.path.open("rb") as file:
            whole = struct.pack(_FLOCK, fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)
            kind: int = struct.unpack(_FLOCK, fcntl.fcntl(file, fcntl.F_GETLK, whole))[0]
        return kind != fcntl.F_UNLCK

    def _leftovers(self, children: int) -> list[str]:
        records = [path.name for path in self.path.parent.iterdir() if path != self.path]
        claim = ["a claim on RAM"] * self._is_claimed()
        return records + claim + [f"{children} processes"] * bool(children)

    def check(self, setting: Setting, children: Callable[[], list[int]] = list) -> None:
        deadline = time.monotonic() + RELEASE_SECONDS
        while (left := self._leftovers(len(children()))) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
        setting.result.check(f"{setting.case.name}, nothing left behind", not left, ", ".join(left))


def _ollama_environment(setting: Setting) -> dict[str, str]:
    """It names the backend, which is an error that does no harm if that is no plug-in."""
    libraries = setting.runner.rig.llama.libraries()
    places = [str(setting.program.parent), os.environ.get("LD_LIBRARY_PATH")]
    env = {"LD_LIBRARY_PATH": ":".join(filter(None, places)), "LLAMA_MEDIA_MARKER": "<__media__>"}
    backends = [path for path in libraries if path.name.startswith("libggml-cuda.so")]
    return env | ({"GGML_BACKEND_PATH": str(backends[0])} if backends else {})


def as_ollama(setting: Setting) -> None:
    """The second runner, which reads its file as ollama has it do when RAM is short, ends well."""
    ledger, env = Ledger(setting), _ollama_environment(setting)
    words: list[str | Path] = [setting.program, "--model", setting.model, *OLLAMA_FLAGS]
    with setting.serving("vram", words, None, env) as server:
        reference = converse(server.client)
    for label, more in ("killed", []), ("unmapped", ["--load-mode", "none"]):
        with setting.serving(label, [*words, *more], setting.shim, env | ledger.env) as server:
            setting.compare(reference, logged(converse(server.client), server.child.said()))
            if not more:
                server.child.kill()
    ledger.check(setting)


def router(setting: Setting) -> None:
    ledger, store = Ledger(setting), setting.runner.store
    folder = Path(tempfile.mkdtemp(dir=setting.runner.rig.scratch))
    (folder / "dense.gguf").symlink_to(store.path_of(models.DENSE))
    (folder / "moe.gguf").symlink_to(store.path_of(models.MOE))
    words: list[str | Path] = [setting.program, "--models-dir", folder]
    words += ["--models-max", "1", "-c", str(CONTEXT)]
    with setting.serving("vram", words, None) as server:
        references = {name: converse(server.client, name, model=name) for name in set(SWAPS)}
    with setting.serving("ours", words, setting.shim, ledger.env) as server:
        for name in SWAPS:
            # It passes on what its children say, to its own output.
            known = len(server.child.printed())
            rows = converse(server.client, name, model=name)
            setting.compare(references[name], logged(rows, server.child.printed()[known:]))
        server.client.ask("/models/unload", {"model": SWAPS[-1]})
        ledger.check(setting, server.child.children)


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return not probe.connect_ex((HOST, port))


def _through_rpc(setting: Setting, label: str, shim: Settings | None) -> tuple[list[str], str]:
    rig, port = setting.rig(label), Client(0).port
    command = Command("rpc-server", [setting.program, "-H", HOST, "-p", str(port), "-d", "CUDA0"])
    # The client has to be of the same build, because the protocol changes.
    words: list[str | Path] = [setting.program.with_name(llama_server.PROGRAM), "-m", setting.model]
    words += ["-c", str(CONTEXT), "--rpc", f"{HOST}:{port}", "-dev", "RPC0", "-ngl", "999"]
    with rig.spawner.start(rig.under_shim(command, shim)[0] if shim else command) as child:
        child.wait_until(lambda: _listens(port))
        with setting.serving(f"{label}-client", words, None) as server:
            return converse(server.client), child.said()


def rpc(setting: Setting) -> None:
    reference, _ = _through_rpc(setting, "vram", None)
    setting.compare(reference, logged(*_through_rpc(setting, "ours", setting.shim)))
