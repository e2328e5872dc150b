"""`make test-engines`, with mocks in place of the GPU, llama.cpp and the shim."""

import json
import os
import threading

import pytest

from bench import nvml, store
from bench.engines import cli, runs, slots
from bench.engines.cases import CASES, LONG_CONTEXT, Program
from bench.engines.installs import hosts
from bench.engines.schedule import Room
from bench.llama import Llama
from bench.weights import weights_of
from tests.bench_mocks import install_mocks

# Bytes for each of an F16 cache.
KV_SIZES = {"f16": 1, "q8_0": 34 / 64}


@pytest.fixture(scope="module")
def mocks(tmp_path_factory):
    return install_mocks(tmp_path_factory.mktemp("mocks"))


@pytest.fixture
def engines(mocks, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(store.writer, "write_model", lambda model, path: path.touch())
    monkeypatch.setattr(store.Store, "require_room", lambda *_: None)
    monkeypatch.setattr(hosts, "RELEASE_SECONDS", 0)
    monkeypatch.setattr(nvml, "LIBRARY", str(mocks / "nvml.so"))
    for name in [name for name in os.environ if name.startswith("GREENBOOST_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("MOCK", str(tmp_path))

    def run(*args, fault=""):
        monkeypatch.setenv("FAULT", fault)
        places = [f"--llama={mocks}/llama", f"--build={mocks}/build", f"--models={tmp_path}/models"]
        return cli.main([*places, *args]), capsys.readouterr().out

    return run


def test_every_case_runs_or_says_why_not(engines, tmp_path):
    status, output = engines(f"--logs={tmp_path}/logs")
    assert status == 0, output
    assert output.endswith("\n20 passed, 0 failed, 9 skipped\n")
    assert "gemma4: skipped: this llama.cpp has no gemma4\n" in output
    assert "0 in place; 75% hits; probation 4 passed, 0 failed" in output
    assert "--log debug" in (tmp_path / "logs/lora.graphs-off.log").read_text()
    assert json.loads((tmp_path / "logs/server.graphs-on.json").read_text())["probation"]
    assert not list((tmp_path / "models").iterdir())
    # Those on disk and with --accel verify share the plain cases' runs.
    assert len(list(tmp_path.glob("logs/*.vram.log"))) == 20 - 4


@pytest.mark.parametrize(
    ("fault", "case", "message"),
    [
        ("logits", "qwen3", "off: **NO**: 1 of 2 rows differ, the first at position 5 in a batch"),
        ("logits", "server", "rows differ, the first at request 1, slot 0, token 0; 145 rows"),
        ("unsteady", "qwen3", "so do two runs without GreenBoost"),
        ("in-place", "qwen3", "nothing was staged or gathered"),
        ("in-place", "deepseek2", "the expert cache was not used"),
        ("one-in-place", "kv-q8", "1 launches read spilled memory in place"),
        ("probation", "mixed", "1 kernels failed probation"),
        ("verify", "verify", "1 of 8 verified launches differed"),
        ("logits", "server-mtp", "rows differ, the first at request 1, token 0"),
        ("other-drafts", "server-mtp", "rows differ, the first at the drafts of request 0"),
        ("draft-spills", "server-draft", "did not stay in VRAM"),
        ("mtp-spills", "server-mtp", "did not stay in VRAM"),
        ("no-drafts", "server-draft", "no drafts were made"),
        ("bad-drafts", "server-draft", "not both accepted and rejected; 98 rows; 0 of 120 drafted"),
        ("crash", "server", "\nillegal address\n"),
        ("logits", "ollama-line", "rows differ, the first at request 0"),
        ("in-place", "ollama-line", "the fast path was not used"),
        ("in-place", "router", "the fast path was not used"),
        ("leftover", "router", "nothing left behind: **NO**: ledger.record"),
    ],
)
def test_a_fault_fails_its_case(engines, fault, case, message):
    status, output = engines(case, fault=fault)
    assert status == 1
    assert message in output
    assert output.endswith(f"Failed: {case}\n0 passed, 1 failed, 0 skipped\n")


def test_a_static_build_is_timed_with_and_without_greenboost(engines, mocks, tmp_path):
    program = mocks / "llama/bin/llama-server"
    status, output = engines("static", f"--static={program}", f"--logs={tmp_path}/logs")
    assert status == 0, output
    assert "decoding all in VRAM: 100 tokens/s, 100.0% of the shared build's 100\n" in output
    assert "decoding: 50 tokens/s, 100.0% of the shared build's 50\n" in output


def test_an_older_server_is_not_asked_to_draft(engines, monkeypatch):
    monkeypatch.setattr(Llama, "libraries", lambda llama: [llama.programs / "libllama.so"])
    status, output = engines("server-draft", "server-mtp")
    assert status == 0, output
    assert output.count("skipped: this llama.cpp has no --spec-type draft-mtp\n") == 2


def test_batched_products_may_read_in_place(engines):
    assert engines("deepseek2", fault="one-in-place")[0] == 0


def test_a_crash_loses_no_other_result(engines):
    status, output = engines("gpt-oss", "mixed", fault="crash")
    assert status == 1
    assert "gpt-oss, graphs-on: logits exited with status 1\nillegal address\n" in output
    assert "gpt-oss, graphs-off: yes" in output
    assert output.endswith("1 passed, 1 failed, 0 skipped\n")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_no_budget_holds_what_its_case_is_to_spill(case):
    weights = weights_of(case.model)
    assert case.budget < weights.gpu
    if case.kv_budget:
        served = sum(added for _, added in slots.TURNS)
        # The logits program's own batches have over a thousand tokens.
        tokens = served if case.program == Program.SERVER else runs.FILLED + 1000
        assert case.budget < tokens * weights.kv_token * KV_SIZES[case.kv_type]
        assert tokens < LONG_CONTEXT


def test_a_run_waits_for_room_and_one_too_large_goes_alone():
    room, entered = Room(10), threading.Event()

    def large():
        with room.taking(0, 11):
            entered.set()

    with room.taking(0, 6), room.taking(0, 4):
        threading.Thread(target=large, daemon=True).start()
        assert not entered.wait(0.1)
    assert entered.wait(60)
