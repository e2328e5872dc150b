"""The comparison of eviction policies."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from bench.routing import policies, traces
from bench.routing.__main__ import main


def test_a_textbook_sequence() -> None:
    wanted = [[page] for page in (1, 2, 3, 4, 1, 2, 5, 1, 2, 3, 4, 5)]
    assert policies.misses(wanted, 3, policies.LEAST_RECENT) == 10
    assert policies.misses(wanted, 3, policies.optimum(wanted)) == 7


@pytest.mark.parametrize("seed", range(3))
def test_no_policy_beats_the_optimum_and_a_short_memory_is_recency(seed: int) -> None:
    routing = np.random.default_rng(seed).random((80, 3, 8)).argsort()[:, :, :2].astype(np.int16)
    wanted = policies.launches(routing, 8)
    best = policies.misses(wanted, 10, policies.optimum(wanted))
    recent = policies.misses(wanted, 10, policies.LEAST_RECENT)
    assert best < min(recent, policies.misses(wanted, 10, policies.least_frequent(30)))
    assert policies.misses(wanted, 10, policies.least_frequent(0.01)) == recent
    for policy in policies.uses_over_age(3), policies.classes_over_age(3):
        assert best < policies.misses(wanted, 10, policy)
    assert policies.misses(wanted, 24, policies.LEAST_RECENT) == 24


def test_ram_that_gets_what_vram_evicts_adds_up_with_it() -> None:
    """Six experts take turns, which is one more than RAM holds."""
    wanted = [[expert] for expert in range(6)] * 10
    reads = [policies.disk_reads(wanted, 2, policies.LEAST_RECENT, 5, way) for way in (False, True)]
    assert reads == [60, 6]


def test_the_table_and_a_bad_file(tmp_path: Path, capsys: pytest.CaptureFixture[str]) -> None:
    trace = tmp_path / "trace.npz"
    forecast = np.tile(np.int16([[1, 2], [2, 1]]), (10, 1, 1))
    np.savez(trace, routing=np.tile(np.int16([0, 1]), (10, 2, 1)), forecast=forecast, experts=4)
    assert main([str(trace), "--cached", "0.5"]) == 0
    assert capsys.readouterr().out.endswith("| 50.0% " + "| 90.0% " * 5 + "| 50.0% |\n")
    assert main([str(trace), "--cached", "0.25", "--ram", "0.5"]) == 0
    assert capsys.readouterr().out.endswith("| 25.0% " + "| 10.0% " * 3 + "|\n")
    trace.write_text("rubbish")
    assert main([str(trace)]) == 1
    assert "is not a trace" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("uses", "age", "ours", "theirs"),
    [(7, 3, True, True), (7, 5, True, False), (7, 9, False, False)],
)
def test_a_favourite_outlasts_a_stranger_in_proportion(
    uses: int, age: int, ours: bool, theirs: bool
) -> None:
    """When expert 3 needs a slot, 0 has been idle for `age` tokens, and 2 for one."""
    wanted = [[0]] * uses + [[1]] * (age - 2) + [[1, 2], [1, 3], [0]]
    rules = policies.uses_over_age(1), policies.classes_over_age(1)
    kept = [not policies.misses(wanted, 3, rule, uncounted=len(wanted) - 1) for rule in rules]
    assert kept == [ours, theirs]


def test_uses_fade_as_in_the_shim() -> None:
    kernels = Path(__file__).parent.parent / "libshim/accel/experts/table_kernels.c"
    assert re.findall(r"#define FADING (\d+)", kernels.read_text()) == [str(policies.FADING)]


TABLE = "# arch=made-up n_expert=8 n_expert_used=2\nturn,phase,step,layer,slot,expert,weight\n"


def test_published_formats(tmp_path: Path, capsys: pytest.CaptureFixture[str]) -> None:
    routing = [[[0, 1], [2, 3]], [[1, 7], [3, 2]]]
    rows = [f"0,1,{t + 5},{n},{s},{e},0.5\n" for (t, n, s), e in np.ndenumerate(routing)]
    (tmp_path / "a.csv").write_text("".join([TABLE, "0,0,0,0,0,6,0.5\n", *rows]))
    lines = [json.dumps({"tok": at, "layers": layers}) for at, layers in enumerate(routing)]
    (tmp_path / "a.jsonl").write_text("\n".join(lines))
    for path in tmp_path / "a.csv", tmp_path / "a.jsonl":
        trace = traces.load(path)
        assert (trace.routing.tolist(), trace.experts) == (routing, 8)
        assert main([str(path), "--cached", "1"]) == 0
        assert capsys.readouterr().out.endswith("| 100.0% " + "| 37.5% " * 5 + "|\n")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("empty.csv", TABLE),
        ("uncounted.csv", TABLE.partition("\n")[2] + "0,1,0,0,0,1,0.5\n"),
        ("beyond.csv", TABLE + "0,1,0,0,0,8,0.5\n"),
        ("cut.csv", TABLE + "0,1,0,0\n"),
        ("empty.jsonl", ""),
        ("ragged.jsonl", '{"layers": [[1, 2], [3]]}'),
        ("negative.jsonl", '{"layers": [[1, -2]]}'),
    ],
)
def test_a_damaged_trace_is_named(
    tmp_path: Path, capsys: pytest.CaptureFixture[str], name: str, text: str
) -> None:
    (tmp_path / name).write_text(text)
    assert main([str(tmp_path / name)]) == 1
    assert f"{name} is not a trace" in capsys.readouterr().err
