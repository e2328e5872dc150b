"""The benchmark, with tiny models, and mocks in place of the GPU, llama.cpp and the shim."""

import itertools
import json
import os
import subprocess
import sys
import time
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from gguf import GGML_QUANT_SIZES, GGUFReader, dequantize
from gguf import GGMLQuantizationType as Type

from bench import (
    BenchError,
    catalogue,
    chart,
    child,
    cli,
    digests,
    disk,
    fill,
    host,
    jobs,
    limits,
    llama,
    nvml,
    one_cache,
    peer,
    ram_limit,
    runner,
    shapes,
    torch_case,
    verdict_cases,
)
from bench.child import Command, Spawner
from bench.engines.cases import CASES
from bench.report import Result
from bench.shapes import Experts, Heads, Model
from bench.store import Store
from bench.units import MIB, parse_size
from bench.weights import Weights, read_weights, weights_of
from tests.bench_mocks import install_mocks

TOP = Path(__file__).resolve().parent.parent


def tiny_moe(family: str, experts: int = 8, vocabulary: int = 64) -> Model:
    model = Model(family, "qwen3moe", 512)
    layers = [(Type.Q8_0,) * 3] * 2
    return shapes.qwen3moe(model, layers, Heads(2, 1, 32), Experts(experts, 2, 32), vocabulary)


def arrays(path: Path) -> dict[str, Any]:
    return {t.name: dequantize(t.data, t.tensor_type) for t in GGUFReader(path).tensors}


def test_models_have_the_stated_sizes() -> None:
    full, quarter = catalogue.catalogue(1), catalogue.catalogue(0.25)
    assert round(full["moe"].size / 1e9, 1) == 32.5
    assert round(full["hybrid"].size / 1e9, 1) == 20.8
    assert round(full["dense"].size / 1e9, 1) == 18.8
    assert round(full["dense-hybrid"].size / 1e9, 1) == 15.8
    assert quarter["moe"].metadata["block_count"] == 12
    assert quarter["dense"].metadata["block_count"] == 16
    assert full["moe-quarter"] == quarter["moe"]


MODELS = [*catalogue.catalogue(1).values(), *(model for case in CASES for model in case.files)]
QUANTISED = {tensor.type for model in MODELS for tensor in model.tensors} - {Type.F32}


def test_every_row_is_whole_blocks() -> None:
    tensors = (tensor for model in MODELS for tensor in model.tensors)
    assert not [tensor for tensor in tensors if tensor.shape[0] % GGML_QUANT_SIZES[tensor.type][0]]


@pytest.mark.parametrize("kind", sorted(QUANTISED), ids=lambda kind: kind.name)
@pytest.mark.parametrize("deviation", [1.0, 2e-4])
def test_blocks_are_centred_with_the_deviation_asked_for(kind: Type, deviation: float) -> None:
    values = dequantize(fill.random_blocks(kind, deviation, 4096, np.random.default_rng(1)), kind)
    # MXFP4's scales are powers of two, and the others' may be subnormal.
    assert 0.7 < values.std() / deviation < 1.42
    assert abs(values.mean()) < 0.02 * deviation


def test_model_reads_back_with_no_two_matrices_alike(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    # Smaller than one expert, so that the ring wraps as it does at full size.
    monkeypatch.setattr(fill, "POOL_BLOCKS", 251)
    model = tiny_moe("tiny")
    path = Store(tmp_path).provide(model)

    reader = GGUFReader(path)
    assert len(set(reader.fields["tokenizer.ggml.tokens"].contents())) == 64
    found = [(t.name, tuple(t.shape), t.tensor_type) for t in reader.tensors]
    assert found == [(t.name, t.shape, t.type) for t in model.tensors]
    tensors = arrays(path)
    assert all(np.isfinite(values).all() for values in tensors.values())
    matrices = [m for values in tensors.values() if values.ndim == 3 for m in values]
    matrices += [values for values in tensors.values() if values.ndim == 2]
    assert len({matrix.tobytes() for matrix in matrices}) == len(matrices) == 2 * (3 * 8 + 5) + 2
    assert len({row.tobytes() for row in tensors["token_embd.weight"]}) == 64

    weights = read_weights(path)
    assert weights.experts == (3 * 8 * 512 * 34,) * 2
    assert weights.gpu == model.size - 64 * 16 * 34
    assert (weights.used_share, weights.kv_token) == (0.25, 2 * 2 * 32 * 2)
    assert weights == weights_of(model)


def test_store_reuses_and_replaces(tmp_path: Path) -> None:
    store = Store(tmp_path / "models")
    first = store.provide(tiny_moe("tiny"))
    before = first.stat()
    assert store.provide(tiny_moe("tiny")).stat().st_mtime_ns == before.st_mtime_ns
    assert first.read_bytes() == Store(tmp_path).provide(tiny_moe("tiny")).read_bytes()

    bystander = store.directory / "tiny-mine.gguf"
    bystander.touch()
    reshaped = store.provide(tiny_moe("tiny", experts=4))
    assert set(store.directory.iterdir()) == {reshaped, bystander}


def test_store_refuses_a_model_that_cannot_fit(tmp_path: Path) -> None:
    with pytest.raises(BenchError, match=r"huge needs .* --models"):
        Store(tmp_path).provide(tiny_moe("huge", vocabulary=1 << 42))
    assert not list(tmp_path.iterdir())


def test_a_file_that_is_no_model_is_named(tmp_path: Path) -> None:
    (tmp_path / "notes.txt").write_text("not a model")
    with pytest.raises(BenchError, match=r"notes\.txt is not a GGUF model"):
        read_weights(tmp_path / "notes.txt")


def test_limits() -> None:
    assert limits.overflow(native_peak=19, context=1, unread=0, budget=11) == 7
    assert limits.overflow(native_peak=33, context=1, unread=30, budget=11) == 0
    assert limits.Step(4, 8e9).limit(40e9) == pytest.approx(20)
    assert parse_size("11.5G") == 11776 * MIB


def test_peer_is_left_at_least_as_much_vram() -> None:
    moe = Weights(0, (620 * MIB,) * 48, (600 * MIB,) * 48, 0, 0.0, kv_token=48 * 2048)
    saved = peer.savings(moe, 131072)
    counts = [peer.offloads_within(saved, spare * MIB) for spare in (19800, 19799, -1, 29400)]
    assert counts == [33, 32, 0, 50]
    assert peer.offload_settings(moe, 33) == {"cpu-experts": 33}
    assert peer.offload_settings(moe, 50) == {"cpu-experts": 48, "gpu-layers": 47}
    dense = Weights(0, (260 * MIB,) * 64, (0,) * 64, 0, 0.0, kv_token=64 * 4096)
    assert peer.offloads_within(peer.savings(dense, 2048), 6000 * MIB) == 22
    assert peer.offload_settings(dense, 22) == {"gpu-layers": 43}
    assert [peer.thread_counts(n) for n in (1, 16, 32)] == [[1], [8, 12, 16], [8, 16, 24, 32]]


def test_only_the_cpu_backends_features_count() -> None:
    assert llama.vector_features("CUDA : AVX2 = 1 | CPU : SSE3 = 1 | OPENMP = 1 | ") == []
    assert llama.vector_features("CPU : AVX2 = 1 | AVX512 = 1 | NEON = 0 |") == ["AVX512", "AVX2"]


def test_unreadable_output_is_an_error() -> None:
    with pytest.raises(BenchError, match="no speed"):
        jobs.parse_speeds("row 1 0 a")
    with pytest.raises(BenchError, match="no digests"):
        digests.parse_output("")
    whole, cut = (digests.parse_output(text) for text in ("row 1 0 a\nrow 1 1 b\n", "row 1 0 a\n"))
    assert digests.difference(whole, cut) == "1 rows instead of 2"


def test_untimed_runs_share_the_machine_only_where_they_fit() -> None:
    needs = [(0, 32), (31, 13), (31, 13), (31, 13)]
    assert list(digests.batches(needs, 200, 200)) == [[0, 1, 2], [3]]
    assert list(digests.batches(needs, 40, 80)) == [[0, 1], [2], [3]]
    assert list(digests.batches(needs, 80, 40)) == [[0], [1, 2], [3]]


def test_a_child_that_hangs_is_stopped(tmp_path: Path) -> None:
    script = f"echo $$ >{tmp_path}/pid; echo last words >&2; exec sleep 60"
    start = time.monotonic()
    with pytest.raises(BenchError, match=r"sleeper took more than 0\.5 s.*\nlast words"):
        Spawner(0.5).run(Command("sleeper", ["sh", "-c", script]))
    assert time.monotonic() - start < 10
    assert not Path("/proc", (tmp_path / "pid").read_text().strip()).exists()


def test_a_server_gets_time_to_end(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(child, "GRACE_SECONDS", 0)
    script = 'trap "sleep 0.2; touch $0; exit" TERM; echo ready; while sleep 0.02; do :; done'
    with Spawner(60).start(Command("server", ["sh", "-c", script, tmp_path / "stats"])) as server:
        server.wait_for("ready")
        server.stop()
    assert (tmp_path / "stats").exists()


@pytest.fixture(scope="module")
def mocks(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return install_mocks(tmp_path_factory.mktemp("mocks"))


class Bench:
    def __init__(self, mocks: Path, state: Path) -> None:
        self.mocks = mocks
        self.state = state
        self.models = state / "models"

    def run(self, *args: str, traced: bool = False) -> int:
        """The mock's trace has one router, which is too few for the figures of recency."""
        places = {
            "--llama": self.mocks / "llama",
            "--build": self.mocks / "build",
            "--models": self.models,
            "--json": self.state / "results.json",
        }
        skipped = [] if traced else ["--skip=routing"]
        return cli.main([*(f"{flag}={path}" for flag, path in places.items()), *skipped, *args])

    def cases(self) -> dict[str, Any]:
        results = json.loads((self.state / "results.json").read_text())
        return {case["name"]: case for case in results["cases"]}

    def rows(self, case: str) -> dict[str, Any]:
        return {row["label"]: row for row in self.cases()[case]["rows"]}

    def calls(self, name: str) -> list[Any]:
        calls = map(json.loads, (self.state / "calls").read_text().splitlines())
        return [call for call in calls if call["name"] == name]

    def jobs(self) -> list[Any]:
        return [json.loads(line) for line in (self.state / "jobs").read_text().splitlines()]

    def reference_runs(self) -> int:
        runs = [call for call in self.calls("logits") if len(call["args"]) > 1]
        return sum("GREENBOOST_STATS" not in call["env"] for call in runs)


@pytest.fixture
def bench(mocks: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Bench:
    names = ("moe", "hybrid", "moe-quarter", "dense-quarter", "for-cublas")
    models = {name: tiny_moe(name) for name in names}
    models["hybrid"].metadata["attention.recurrent_layers"] = [1, 0]
    for name in "dense", "dense-hybrid":
        models[name] = shapes.qwen3(Model(name, "qwen3", 256), 2, Heads(2, 1, 128), 256, 64)
    monkeypatch.setattr(catalogue, "catalogue", lambda scale: models)
    monkeypatch.setattr(fill, "POOL_BLOCKS", 251)
    monkeypatch.setattr(nvml, "LIBRARY", str(mocks / "nvml.so"))
    monkeypatch.setattr(host, "processors", lambda: 16)
    for name in [name for name in os.environ if name.startswith("GREENBOOST_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("MOCK", str(tmp_path))
    (tmp_path / "used").write_text(str(700 * MIB))
    return Bench(mocks, tmp_path)


@pytest.fixture
def roomy(monkeypatch: pytest.MonkeyPatch) -> None:
    """The tiny models' experts would leave no room for llama.cpp's cache."""
    monkeypatch.setattr(peer, "room_for_cache", lambda *arguments: 500)


@pytest.mark.usefixtures("roomy")
def test_the_default_cases_print_the_table_that_the_chart_draws(
    bench: Bench, capsys: pytest.CaptureFixture[str]
) -> None:
    assert bench.run() == 0
    output = capsys.readouterr().out
    assert output.endswith("\n5 passed, 0 failed, 0 skipped\n")
    cache, offload = "`--cpu-moe --moe-cache-mib 300`", "`--n-cpu-moe 2 -ngl 1 -t 8`"
    for row in (
        "| Prompt, the fastest tenth of rounds | 99.2% |",
        "| A model that fits, prompt | `fits` | 2000 | 2000 | 1984 | **99.2%** | 99% | yes |  |",
        f"| MoE prompt | `moe` | 2000 | 992.0 | 1984 | **2.00x** | 99% | yes | {offload} |",
        f"| MoE decode | `moe` | 100.0 | 30.0 | 50.0 | **1.67x** | 50% | yes | {cache} |",
        f"| `moe-server` | 100.0 | 40.0 | 50.0 | **1.25x** | 50% | yes | {cache} |",
        "| Dense decode | `dense` | 100.0 | 25.0 | 50.0 | **2.00x** | 50% | yes | `-ngl 1 -t 12` |",
    ):
        assert f"{row}\n" in output
    bars = chart.bars(output[output.rindex("| Case |") :])
    assert (len(bars), bars[3]) == (9, chart.Bar("MoE decode", "50.0", "30.0"))

    rows = bench.rows("moe")
    assert rows["GreenBoost in 11.50 GiB"]["values"]["peak_vram"] == 2000 * MIB
    assert rows[f"llama.cpp, {cache}"]["values"]["peak_vram"] == 2000 * MIB
    assert rows["Expert cache"]["values"]["hit_rate"] == 0.75
    planned = ("GreenBoost", "GreenBoost at the measured hit rate", "llama.cpp's offload")
    errors = [rows[f"Plan, {label}"]["values"]["error"] for label in planned]
    assert errors == pytest.approx([0.2, -0.2, -0.2])
    # A MoE model is loaded once for each side, and once for each of the two peers.
    assert sum("/hybrid-" in call["args"][1] for call in bench.calls("timed")) == 4
    assert output.count("] wrote ") == 4
    assert not list(bench.models.iterdir())


def test_the_other_cases_run_without_peers(
    bench: Bench, capsys: pytest.CaptureFixture[str]
) -> None:
    # test_dry_run.py runs those of verdict_cases, with a real llama-server.
    others = {case.name for case in runner.CASES if not case.name.endswith(("compare", "verdicts"))}
    assert bench.run(*(others - set(runner.HEADLINE)), "--skip=peer") == 0
    output = capsys.readouterr().out
    assert "\n28 passed, 0 failed, 19 skipped (text, disk-types, ollama-reloads, " in output
    assert (
        "| MoE decode, no recency | `moe-uniform` | 100.0 |  | 50.0 |  | 50% | yes |  |" in output
    )
    assert not chart.bars(output[output.rindex("| Case |") :])
    limit = "Decode, share of the link's limit"
    seconds = (386e8 - 2 * MIB) / (3 * 32 + 32 + 1) / 1e10
    for case in "moe-parallel", "hybrid-drafts":
        assert bench.rows(case)[limit]["values"]["share"] == pytest.approx(50 / 4 * seconds)
    assert limit not in bench.rows("hybrid-chat")
    assert "GreenBoost in 7.50 GiB" in bench.rows("hybrid-8g")


@pytest.mark.usefixtures("roomy")
def test_a_models_cases_share_loading_and_what_the_search_has_found(bench: Bench) -> None:
    names = ["hybrid-drafts", "hybrid-parallel", "hybrid-64k"]
    assert bench.run(*names, "--skip=plan") == 0
    shimmed = ["GREENBOOST_STATS" in call["env"] for call in bench.calls("timed")]
    assert shimmed == [False, True, True, True, False, False]
    assert [bench.cases()[name]["headlines"][0]["peer"] for name in names] == [30] * 3

    def searched(key: str, value: int) -> list[tuple[int, int, int]]:
        cached = (job for job in bench.jobs() if job["cache"] and job[key] == value)
        return [(job["cache"], job["cpu-share"], job["threads"]) for job in cached]

    threads = [(300, 25, count) for count in (8, 12, 16)]
    assert searched("drafted", 3) == [(500, 0, 0), (300, 0, 0), *threads, (300, 50, 8)]
    assert searched("sequences", 4) == [(300, 0, 0), (300, 25, 8), (300, 50, 8)]
    saving, *others = (job for job in bench.jobs() if job["filled"])
    assert not saving["shim"]
    assert {job["restore"] for job in others} == {saving["save"]}


@pytest.mark.usefixtures("roomy")
@pytest.mark.parametrize(("fault", "threads"), [("", [8, 12, 16]), ("slow-ram", [8])])
def test_an_offload_gets_more_threads_only_if_it_could_win(
    bench: Bench, monkeypatch: pytest.MonkeyPatch, fault: str, threads: list[int]
) -> None:
    monkeypatch.setenv("FAULT", fault)
    assert bench.run("moe-parallel") == 0
    assert [job["threads"] for job in bench.jobs() if "gpu-layers" in job] == threads
    assert ("Plan, llama.cpp's offload" in bench.rows("moe-parallel")) == (not fault)


def test_a_crash_in_a_shared_program_fails_one_case(
    bench: Bench, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("FAULT", "draft-crash")
    assert bench.run("moe-drafts", "moe-parallel", "--skip=peer") == 1
    assert [case["status"] for case in bench.cases().values()] == ["failed", "passed"]
    assert bench.cases()["moe-drafts"]["errors"][0].endswith("\nno drafts")


@pytest.mark.usefixtures("roomy")
@pytest.mark.parametrize(
    ("fault", "flags", "speed"),
    [
        ("slow-link", "--cpu-moe --moe-cache-mib 300 --moe-cache-cpu-share 0.5 -t 12", 40),
        ("no-cache", "--n-cpu-moe 2 -ngl 1 -t 12", 25),
    ],
)
def test_the_peer_has_its_best_settings(
    bench: Bench, monkeypatch: pytest.MonkeyPatch, fault: str, flags: str, speed: float
) -> None:
    monkeypatch.setenv("FAULT", fault)
    assert bench.run("moe", "moe-server") == 0
    decode = bench.cases()["moe"]["headlines"][1]
    (server,) = bench.cases()["moe-server"]["headlines"]
    assert (decode["flags"], decode["peer"]) == (flags, speed)
    assert server["flags"] == ("" if fault == "no-cache" else flags)


@pytest.mark.usefixtures("roomy")
def test_a_crash_in_the_search_loses_no_other_run(
    bench: Bench, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("FAULT", "share-crash")
    assert bench.run("moe") == 1
    (error,) = bench.cases()["moe"]["errors"]
    assert error.endswith("\nno share")
    assert [row["peer"] for row in bench.cases()["moe"]["headlines"]] == [992, 30]


def test_busy_card_runs_only_the_bare_shim_beside_the_holder(
    bench: Bench, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("GREENBOOST_HEADROOM", "2G")
    assert bench.run("busy-card") == 0
    assert bench.calls("card")[-1]["args"] == ["hold", "12288M"]
    beside = [call["env"] for call in bench.calls("logits") if call["held"]]
    assert beside == [["GREENBOOST_STATS", "LD_PRELOAD"]]
    assert not (bench.state / "held").exists()


@pytest.mark.parametrize("fault", ["", "refused"])
def test_rival(bench: Bench, monkeypatch: pytest.MonkeyPatch, fault: str) -> None:
    monkeypatch.setenv("FAULT", fault)
    assert bench.run("moe-rival") == bool(fault)
    assert bench.calls("card")[-1]["args"] == ["take", "256M", "2048M"]
    rows = bench.rows("moe-rival")
    assert rows["The other program got its VRAM"]["passed"] == (not fault)
    assert rows["Decode before, and beside it"]["text"] == "50.0, 30.0 tokens/s"
    assert rows["Decode after it has gone"]["values"]["share"] == 0.98


@pytest.mark.parametrize("limiter", [[], ["env", "GREENBOOST_LIMITED=1"]])
def test_disk(bench: Bench, monkeypatch: pytest.MonkeyPatch, limiter: list[str]) -> None:
    monkeypatch.setattr(ram_limit, "limited_to", lambda size: nullcontext(limiter))
    monkeypatch.setattr(disk, "read_speed", lambda path: 2e9)
    assert bench.run("moe-disk", "dense-disk", "--disk", str(bench.state)) == 0
    assert bench.rows("dense-disk")["Share of the disk's speed"]["values"]["share"] == 0.5
    assert ("GreenBoost over llama.cpp's paging" in bench.rows("moe-disk")) == bool(limiter)
    limited = [call for call in bench.calls("timed") if "GREENBOOST_LIMITED" in call["env"]]
    assert ["mapped=1" in call["args"] for call in limited] == [True] * bool(limiter)
    assert not list(bench.state.glob("greenboost-bench-*"))


@pytest.fixture
def limited(monkeypatch: pytest.MonkeyPatch) -> None:
    """The mock takes any limit of RAM for a reason to use the disk."""
    limiter = ["env", "GREENBOOST_RAM=1G"]
    monkeypatch.setattr(ram_limit, "limited_to", lambda size: nullcontext(limiter))
    monkeypatch.setattr(disk, "read_speed", lambda path: 2e9)


@pytest.mark.usefixtures("limited")
def test_a_server_from_its_start(bench: Bench) -> None:
    assert bench.run("moe-start", "moe-file", "--disk", str(bench.state)) == 0
    assert bench.rows("moe-start")["Time to the first token, over llama.cpp's"]["values"]["ratio"]
    ratios = bench.rows("moe-file")["GreenBoost over llama.cpp's paging"]["values"]
    assert ratios == {"prompt": 1, "decode": 0.5}
    limited = ["GREENBOOST_RAM" in call["env"] for call in bench.calls("llama-server")]
    assert limited == [False] * 4 + [True] * 2
    tight = ["--fit-target" in call["args"] for call in bench.calls("llama-server")]
    assert tight == [False] * 5 + [True]


@pytest.mark.usefixtures("limited")
@pytest.mark.parametrize("fault", ["", "wanders"])
def test_the_disks_limit(bench: Bench, monkeypatch: pytest.MonkeyPatch, fault: str) -> None:
    """The cache holds two of the eight experts, and no token shares one with the token before."""
    monkeypatch.setenv("FAULT", fault)
    monkeypatch.setattr(one_cache, "cached_share", lambda weights, memory: 0.25)
    counts = itertools.cycle([1000, 1100, 1120, 1123])
    monkeypatch.setattr(child.Child, "bytes_read", lambda self: next(counts))
    assert bench.run("moe-file", "--disk", str(bench.state), traced=True) == 0
    rows, expert = bench.rows("moe-file"), 2 * 3 * 512 * 34
    assert rows["The disk"]["values"] == {"speed": 2e9}
    for side in "GreenBoost", "llama.cpp alone":
        read = {"loading": 1000, "prompt": 100, "warm-up": 20, "decode": 3}
        assert rows[side]["values"]["read"] == read
    prompt, decode = (rows[f"{test}, share of the disk's limit"] for test in ("Prompt", "Decode"))
    assert prompt["values"]["share"] == pytest.approx(900 * (2 * 6 * expert / 1024) / 2e9)
    share = None if fault else pytest.approx(50 * 2 * expert / 2e9)
    assert decode["values"].get("share") == share


def test_one_cache_starts_full_and_keeps_what_is_used() -> None:
    weights = Weights(1000, (500, 500), (400, 400), 0, 0.25)
    shares = [one_cache.cached_share(weights, memory) for memory in (100, 600, 2000)]
    assert shares == [0, 0.5, 1]
    # It starts with experts 0 and 2. The prompt uses 0 and 1, and the last token alone uses 3.
    routing = np.array([0, 1] * 514 + [3], np.int16).reshape(-1, 1, 1)
    steps = one_cache.disk_steps(routing, 4, weights, 600, prompt=1024, timed=3)
    assert steps == {"prompt": limits.Step(1024, 200), "decode": limits.Step(3, 200)}


@pytest.mark.usefixtures("limited")
@pytest.mark.parametrize(("scale", "ram"), [("1", 26), ("0.25", 7.25)])
def test_short_of_ram(
    bench: Bench, monkeypatch: pytest.MonkeyPatch, scale: str, ram: float
) -> None:
    monkeypatch.setenv("FAULT", "slow-disk")
    assert bench.run("moe-26g", "--scale", scale, "--disk", str(bench.state)) == 0
    rows = bench.rows("moe-26g")
    assert rows["RAM in all"]["values"]["ram"] == ram * 1024 * MIB
    assert rows["Decode, share of its speed with ample RAM"]["values"]["share"] == 0.9
    servers = [
        (call["held"], "GREENBOOST_RAM" in call["env"]) for call in bench.calls("llama-server")
    ]
    assert servers == [(False, False), (True, False), (True, True)]


@pytest.mark.parametrize("case", ["moe-26g", "moe-file"])
def test_no_server_runs_where_ram_cannot_be_limited(
    bench: Bench, monkeypatch: pytest.MonkeyPatch, case: str
) -> None:
    monkeypatch.setattr(ram_limit, "limited_to", lambda size: nullcontext([]))
    assert bench.run(case, "--disk", str(bench.state)) == 0
    assert bench.cases()[case]["skipped"] == "RAM cannot be limited here"
    assert not bench.calls("llama-server")


def test_verdicts_keep_their_servers_within_memory(monkeypatch: pytest.MonkeyPatch) -> None:
    def count(ram: int, vram: int) -> int:
        monkeypatch.setattr(host, "available_ram", lambda: ram << 30)
        return verdict_cases.side_by_side(7 << 30, 3 << 30, vram << 30)

    assert [count(128, 80), count(32, 80), count(128, 14), count(8, 4)] == [5, 2, 3, 1]


def test_verdicts_show_what_has_ended_and_stop_when_interrupted(
    bench: Bench, monkeypatch: pytest.MonkeyPatch
) -> None:
    def try_line(rig: Any, model: Path, budget: int, number: int, line: object) -> list[str]:
        if number != 1:
            rig.spawner.run(Command("a server that hangs", ["sleep", "60"]))
        return []

    def check_and_interrupt(result: Result, *arguments: Any) -> None:
        check(result, *arguments)
        raise KeyboardInterrupt

    check, start = Result.check, time.monotonic()
    monkeypatch.setattr(verdict_cases, "try_line", try_line)
    monkeypatch.setattr(verdict_cases, "side_by_side", lambda *arguments: 2)
    monkeypatch.setattr(Result, "check", check_and_interrupt)
    assert bench.run("verdicts") == 1
    assert list(bench.rows("verdicts")) == [str(verdict_cases.LINES[1])]
    assert time.monotonic() - start < 50


TORCH_CASES = ["flux", "flux-compiled", "flux-images", "flux-images-4g", "lora", "resnet", "adamw"]
TORCH_CASES += ["moe-generate", "pytorch-fits"]


@pytest.fixture
def with_torch(mocks: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(torch_case, "find_spec", lambda name: True)
    monkeypatch.setattr(sys, "executable", str(mocks / "python"))


@pytest.mark.usefixtures("with_torch")
def test_pytorchs_jobs_count_only_steady_steps(bench: Bench) -> None:
    assert bench.run(*TORCH_CASES, "--scale=0.25") == 0
    for case, label, values in (
        ("flux", "Share of all in VRAM", {"eager": 1 / 2, "graph": 1 / 4}),
        ("flux", "A CUDA graph, share of eager", {"share": 1 / 2}),
        ("flux", "GreenBoost over the fastest offload", {"ratio": 3 / 2}),
        ("flux-compiled", "Compiled, share of eager", {"share": 1 / 2}),
        ("flux-images", "Later images, share of the first", {"share": 1 / 3}),
        ("flux-images", "Later images, share of its median step", {"share": 1 / 3}),
        ("lora", 'Share of all in VRAM, as `device_map="cuda"`', {"training": 1 / 2}),
        ("pytorch-fits", "Share of native speed", {"share": 1 / 2}),
    ):
        assert bench.rows(case)[label]["values"] == values
    assert bench.rows("flux")["Offloads in 2.88 GiB"]["text"].endswith("by-hand-12 does not fit")

    runs = [call["args"] for call in bench.calls("greenboost")]
    budgets = [args[args.index("--vram") + 1] for args in runs if "--vram" in args]
    assert budgets == [*["2944M"] * 3, "1024M", *["2944M"] * 2, "2000M", "1200M", "1500M"]
    assert [args[-2:] for args in runs if "lora" in args] == [["0.25", "0"], ["0.25", "1"]]
    jobs = [call["args"][1:] for call in bench.calls("python")]
    assert ["bench.torch_jobs.flux_peers", "offloads", "0.25", str(2944 * MIB)] in jobs
    assert all(TOP.joinpath(*job[0].split(".")).with_suffix(".py").exists() for job in jobs)


@pytest.mark.usefixtures("with_torch")
@pytest.mark.parametrize(
    ("fault", "case", "failed"),
    [
        ("wrong-step", "flux-images", ["Results match"]),
        ("wrong-step", "pytorch-fits", ["Results match"]),
        ("wrong-weights", "adamw", ["Results match"]),
        ("wrong-diffusers-leaf", "flux", ["The offloads' results match"]),
        ("cut-short", "resnet", []),
    ],
)
def test_a_wrong_result_fails_pytorchs_job(
    bench: Bench, monkeypatch: pytest.MonkeyPatch, fault: str, case: str, failed: list[str]
) -> None:
    monkeypatch.setenv("FAULT", fault)
    assert bench.run(case) == 1
    assert [label for label, row in bench.rows(case).items() if row["passed"] is False] == failed


def test_a_job_is_skipped_for_the_library_that_it_lacks(
    bench: Bench, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    monkeypatch.setattr(torch_case, "find_spec", lambda name: name != "peft")
    assert bench.run("lora") == 0
    assert "| lora | Skipped | needs peft |" in capsys.readouterr().out


def test_a_job_finds_the_libraries_that_the_benchmark_found(
    monkeypatch: pytest.MonkeyPatch,
) -> None:
    monkeypatch.setenv("PYTHONPATH", "wheels")
    assert torch_case.python_command("", "job").env == {"PYTHONPATH": f"{TOP}:wheels"}


def test_root_limits_ram_in_a_group_of_its_own(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(ram_limit, "CGROUPS", tmp_path)
    monkeypatch.setattr(ram_limit, "_through_systemd", lambda size: [])
    with ram_limit.limited_to(MIB) as words:
        assert words == []
    (tmp_path / "cgroup.subtree_control").write_text("cpu memory\n")
    with ram_limit.limited_to(MIB) as words:
        pid = subprocess.check_output([*words, "sh", "-c", "echo $$"], text=True)
        [group] = tmp_path.glob("greenboost-bench-*")
        assert (group / "cgroup.procs").read_text() == pid
        assert (group / "memory.max").read_text() == str(MIB)


def test_runs_side_by_side_each_have_their_own_ram(bench: Bench) -> None:
    assert bench.run("disk-types", "--disk", str(bench.state)) == 0
    commands = [call["args"] for call in bench.calls("greenboost")]
    assert len({args[args.index("--ledger") + 1] for args in commands}) == len(commands) == 2


def test_write_prints_only_the_path(bench: Bench, capsys: pytest.CaptureFixture[str]) -> None:
    assert bench.run("--write", "dense") == 0
    assert capsys.readouterr().out == f"{next(bench.models.glob('*.gguf'))}\n"


def test_text(bench: Bench, capsys: pytest.CaptureFixture[str]) -> None:
    model = Store(bench.state).provide(tiny_moe("trained"))
    assert bench.run("text", "--text-model", str(model)) == 0
    assert r'| Same text | yes: " see the \| Louvre" |' in capsys.readouterr().out
    assert model.exists()


def test_reference_is_cached_until_something_changes(
    bench: Bench, monkeypatch: pytest.MonkeyPatch
) -> None:
    def references_after_a_run() -> int:
        assert bench.run("small-ram", "--keep") == 0
        return bench.reference_runs()

    assert [references_after_a_run(), references_after_a_run()] == [1, 1]
    monkeypatch.setenv("GGML_CUDA_DISABLE_FUSION", "1")
    assert references_after_a_run() == 2
    os.utime(next(bench.models.glob("*.gguf")), (1, 1))
    assert references_after_a_run() == 3


def test_peer_that_got_less_vram_runs_again(bench: Bench, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("FAULT", "short-peer")
    monkeypatch.setattr(peer, "offloads_within", lambda *arguments: 2)
    monkeypatch.setattr(peer, "savings", lambda *arguments: [200 * MIB] * 2)
    assert bench.run("moe") == 0
    loads = [call["args"][2:] for call in bench.calls("timed") if "pinned=1" in call["args"]]
    assert loads == [[f"cpu-experts={layers}", "pinned=1", "more=1"] for layers in "21"]


@pytest.mark.parametrize(
    ("fault", "case", "failed"),
    [
        ("logits", "moe-server", ["Same tokens and probabilities"]),
        ("timed-logits", "fits", ["Logits match"]),
        ("timed-logits", "moe-parallel", ["Logits match"]),
        ("timed-logits", "overfull", ["Logits match"]),
        ("in-place", "dense", ["Fast path used"]),
        ("in-place", "moe-parallel", ["Fast path used"]),
        ("cache-alone", "moe-long-prompt", ["Fast path used"]),
    ],
)
def test_a_fault_fails_its_check(
    bench: Bench, monkeypatch: pytest.MonkeyPatch, fault: str, case: str, failed: list[str]
) -> None:
    monkeypatch.setenv("FAULT", fault)
    assert bench.run(case, "--skip", "peer") == 1
    assert [label for label, row in bench.rows(case).items() if row["passed"] is False] == failed


def test_decoding_may_need_only_the_cache(bench: Bench, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("FAULT", "cache-alone")
    assert bench.run("moe-parallel", "moe-rival", "--skip", "peer") == 0


def test_a_run_that_is_stopped_twice_says_how_far_it_came(
    bench: Bench, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("FAULT", "stopped")
    assert bench.run("dense", "dense-parallel", "dense-memfd", f"--log={bench.state}/log") == 1
    assert (bench.state / "log").read_text().endswith("\nfirst_token 2.5\n")
    assert [case["status"] for case in bench.cases().values()] == ["failed", "failed", "skipped"]


def test_peer_is_not_guessed_without_a_vram_figure(
    bench: Bench, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("FAULT", "blind-nvml")
    assert bench.run("dense") == 1
    assert "NVML showed no VRAM" in bench.cases()["dense"]["errors"][0]


def test_unfit_llama_is_refused(
    bench: Bench, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    monkeypatch.setenv("FAULT", "scalar")
    assert bench.run("dense") == 1
    assert "no vector instructions" in bench.cases()["dense"]["errors"][0]
    assert not bench.calls("timed")
    monkeypatch.setenv("FAULT", "no-gpu")
    assert bench.run("dense") == 2
    assert "finds no CUDA device" in capsys.readouterr().err
    assert bench.run(f"--llama={bench.state}") == 2
    assert "is not a llama.cpp directory" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["skewed"], 'unknown case "skewed"'),
        (["--scale", "0"], "0 is not above 0"),
        (["--scale", "nan"], "nan is not above 0"),
        (["--vram", "12"], 'bad size "12"'),
        (["--text-model", "absent.gguf"], "absent.gguf is not a file"),
    ],
)
def test_bad_arguments(
    bench: Bench, capsys: pytest.CaptureFixture[str], args: list[str], message: str
) -> None:
    with pytest.raises(SystemExit, match="2"):
        bench.run(*args)
    assert message in capsys.readouterr().err


def test_make_finds_llama_in_a_source_tree(tmp_path: Path) -> None:
    def make(*args: str) -> str:
        command = ["make", "-n", "-C", str(TOP), f"BUILD={tmp_path}/out", "bench-programs", *args]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        return done.stdout + done.stderr

    assert "make bench LLAMA=DIR" in make("LLAMA=")
    assert "no such directory" in make(f"LLAMA={tmp_path}/absent")
    assert "no llama-bench" in make(f"LLAMA={tmp_path}")
    built = [f"build/bin/lib{name}.so" for name in ("llama", "ggml", "ggml-base")]
    for name in (*built, "build/bin/llama-bench", "include/llama.h", "ggml/include/ggml.h"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    output = make(f"LLAMA={tmp_path}")
    assert f"-isystem {tmp_path}/ggml/include" in output
    assert f"-rpath,{tmp_path}/build/bin" in output
    assert llama.find_programs(tmp_path) == tmp_path / "build/bin"
