"""greenboost plan finds a model in ollama's newer store. test_plan.py has the older one."""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest

from bench import architectures
from bench.outline import write_outline
from bench.shapes import Experts, Model
from tests.harness import Runner
from tests.test_plan import plan, planned, refused

pytestmark = pytest.mark.builds("asan")

LAYER = "application/vnd.ollama.image"
QWEN = "manifests-v2/ollama.com/library/qwen3/32b"
ABSENT = "sha256:" + "0" * 64
MLX = {"layers": [{"mediaType": f"{LAYER}.tensor", "digest": ABSENT}] * 2000}


@dataclass(frozen=True)
class Store:
    """Its models are told apart by their numbers of layers."""

    run: Runner

    def path(self, name: str) -> Path:
        path = self.run.home / "store" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def blob(self, digest: str) -> Path:
        return self.path(f"blobs/{digest.replace(':', '-')}")

    def add(self, document: object) -> str:
        text = json.dumps(document, indent=1).encode()
        digest = f"sha256:{hashlib.sha256(text).hexdigest()}"
        self.blob(digest).write_bytes(text)
        return digest

    def manifest(self, layers: int) -> dict[str, object]:
        shape = Model("deepseek2", "deepseek2", 2048)
        model = architectures.deepseek2(shape, layers, Experts(64, 4, 512), 8192)
        digest = f"sha256:{layers:064x}"
        self.blob(digest).symlink_to(write_outline(model, self.run.home / str(layers)))
        weights = {"from": 'a "b" {c\\', "notes": {"digest": ABSENT}, "size": 1, "digest": digest}
        projector = {"mediaType": f"{LAYER}.projector", "digest": ABSENT}
        return {"layers": [projector, weights | {"mediaType": f"{LAYER}.model"}]}

    def name(self, name: str, document: object) -> None:
        link = self.path(name)
        link.symlink_to(os.path.relpath(self.blob(self.add(document)), link.parent))

    def layers(self, name: str) -> int:
        return int(planned(self.run, name)["model"]["layers"])


@pytest.fixture
def store(run: Runner) -> Store:
    return Store(run)


def test_every_spelling_of_a_name(store: Store) -> None:
    store.name(QWEN, store.manifest(3))
    store.name("manifests-v2/localhost%3A5000/me/own/latest", store.manifest(4))
    store.name("manifests-v2/hf.co/me/Own-GGUF/Q4_K_M", store.manifest(5))
    names = {"Qwen3:32B": 3, "library/qwen3:32b": 3, "ollama.com/library/qwen3:32b": 3}
    names |= {"registry.ollama.ai/library/qwen3:32b": 3}
    names |= {"localhost:5000/me/own": 4, "hf.co/me/own-gguf:q4_k_m": 5}
    assert {name: store.layers(name) for name in names} == names
    for name in ("qwen3", "qwen3:32", "qwen3:32bb", "me/own", "hf.co/library/qwen3:32b"):
        assert "no such model" in refused(plan(store.run, name))


def test_the_newer_layout_goes_first(store: Store) -> None:
    older = store.path("manifests/registry.ollama.ai/library/qwen3/32b")
    older.write_text(json.dumps(store.manifest(3)))
    store.name("manifests-v2/ollama.com/library/other/latest", MLX)
    assert store.layers("qwen3:32b") == 3
    store.name(QWEN, store.manifest(4))
    assert store.layers("qwen3:32b") == 4


def test_a_list_gives_what_ollama_would_load(store: Store) -> None:
    runners = {"mlx": MLX, "ggml": store.manifest(3), "llamacpp": store.manifest(4)}
    digests = {runner: store.add(manifest) for runner, manifest in runners.items()}
    entries = [{"digest": digest, "runner": runner} for runner, digest in digests.items()]
    store.name(QWEN, {"manifests": entries})
    assert store.layers("qwen3:32b") == 4
    store.blob(digests["llamacpp"]).unlink()
    assert store.layers("qwen3:32b") == 3
    store.blob(digests["ggml"]).unlink()
    assert "names no GGUF file" in refused(plan(store.run, "qwen3:32b"))


def test_a_list_can_hold_the_manifests_themselves(store: Store) -> None:
    runners = {"mlx": MLX, "ggml": store.manifest(3), "llamacpp": store.manifest(4)}
    store.name(QWEN, {"manifests": [runners[name] | {"runner": name} for name in runners]})
    assert store.layers("qwen3:32b") == 4


def test_a_bad_manifest_is_refused(store: Store) -> None:
    whole = json.dumps(store.manifest(3))
    causes = dict.fromkeys(["", whole[:-1], whole[:20], '"\\', "[" * 100_000], "is damaged")
    useless = [json.dumps(MLX), "[]", '{"layers":[,]}', '{"layers"}', '{"manifests":[1,{}]}']
    causes |= dict.fromkeys([*useless, whole.replace("sha256:", "sha256:../")], "names no GGUF")
    manifest = store.path(QWEN)
    for text, cause in causes.items():
        manifest.write_text(text)
        assert cause in refused(plan(store.run, "qwen3:32b"))
    manifest.unlink()
    manifest.symlink_to(store.blob(ABSENT))
    assert f"{manifest}: No such file" in refused(plan(store.run, "qwen3:32b"))
