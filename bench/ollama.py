"""An ollama server with a home and a store of its own."""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bench.child import Child, Command
from bench.rig import Rig
from bench.shim import Settings
from bench.web import HOST, Client

DOCKER_TYPE = "application/vnd.docker"


def _stock(store: Path, name: str, model: Path) -> None:
    """Links the model in, under its path's digest. `ollama create` would copy and hash it."""
    blobs, manifest = store / "blobs", store / "manifests/localhost/bench" / name / "latest"
    blobs.mkdir(parents=True, exist_ok=True)
    manifest.parent.mkdir(parents=True)
    config = json.dumps({"model_format": "gguf"}).encode()
    digests = [hashlib.sha256(content).hexdigest() for content in (config, bytes(model))]
    (blobs / f"sha256-{digests[0]}").write_bytes(config)
    (blobs / f"sha256-{digests[1]}").symlink_to(model.absolute())

    def layer(kind: str, digest: str, size: int) -> dict[str, object]:
        return {"mediaType": kind, "digest": f"sha256:{digest}", "size": size}

    document = {
        "schemaVersion": 2,
        "mediaType": f"{DOCKER_TYPE}.distribution.manifest.v2+json",
        "config": layer(f"{DOCKER_TYPE}.container.image.v1+json", digests[0], len(config)),
        "layers": [layer("application/vnd.ollama.image.model", digests[1], model.stat().st_size)],
    }
    manifest.write_text(json.dumps(document))


class Ollama:
    def __init__(self, client: Client, server: Child) -> None:
        self._client = client
        self.server = server

    def generate(
        self, name: str, prompt: str, tokens: int, logprobs: bool = True, **options: int
    ) -> Any:
        """Sampled from a seed: greedy decoding of random weights can settle on one token."""
        request = {
            "model": f"localhost/bench/{name}",
            "prompt": prompt,
            "raw": True,
            "stream": False,
            "options": {"num_predict": tokens, "seed": 1, "temperature": 1, **options},
            "logprobs": logprobs,
        }
        return self._client.ask("/api/generate", request)

    def loaded(self) -> Any:
        return self._client.ask("/api/ps")["models"]

    def unload(self, name: str) -> None:
        self._client.ask("/api/generate", {"model": f"localhost/bench/{name}", "keep_alive": 0})
        self.server.wait_until(lambda: not self.loaded())


@contextmanager
def serving(
    rig: Rig, program: Path, models: Mapping[str, Path], settings: Settings | None, **env: str
) -> Iterator[Ollama]:
    client = Client(rig.spawner.timeout)
    home = Path(tempfile.mkdtemp(dir=rig.scratch))
    for name, model in models.items():
        _stock(home / "models", name, model)
    changes: dict[str, str | None] = {key: None for key in os.environ if key.startswith("OLLAMA_")}
    changes |= {"HOME": str(home), "OLLAMA_MODELS": str(home / "models"), "OLLAMA_NO_CLOUD": "1"}
    changes |= {"OLLAMA_HOST": f"{HOST}:{client.port}", "OLLAMA_FLASH_ATTENTION": "1", **env}
    command = Command("ollama", [program, "serve"], changes)
    if settings:
        command, _ = rig.under_shim(command, settings)
    with rig.spawner.start(command, timeouts=2) as server:
        server.wait_until(lambda: client.answers("/api/version"))
        yield Ollama(client, server)
