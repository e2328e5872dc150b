"""The comparison of eviction policies."""

from pathlib import Path

import numpy as np
import pytest

from bench.routing import policies
from bench.routing.__main__ import main


def test_a_textbook_sequence() -> None:
    wanted = [[page] for page in (1, 2, 3, 4, 1, 2, 5, 1, 2, 3, 4, 5)]
    assert policies.misses(wanted, 3, policies.least_recent) == 10
    assert policies.misses(wanted, 3, policies.optimum(wanted)) == 7


@pytest.mark.parametrize("seed", range(3))
def test_no_policy_beats_the_optimum_and_a_short_memory_is_recency(seed: int) -> None:
    routing = np.random.default_rng(seed).random((80, 3, 8)).argsort()[:, :, :2].astype(np.int16)
    wanted = policies.launches(routing, 8)
    best = policies.misses(wanted, 10, policies.optimum(wanted))
    recent = policies.misses(wanted, 10, policies.least_recent)
    assert best < min(recent, policies.misses(wanted, 10, policies.least_frequent(30)))
    assert policies.misses(wanted, 10, policies.least_frequent(0.01)) == recent
    assert policies.misses(wanted, 24, policies.least_recent) == 24


def test_the_table_and_a_bad_file(tmp_path: Path, capsys: pytest.CaptureFixture[str]) -> None:
    trace = tmp_path / "trace.npz"
    forecast = np.tile(np.int16([[1, 2], [2, 1]]), (10, 1, 1))
    np.savez(trace, routing=np.tile(np.int16([0, 1]), (10, 2, 1)), forecast=forecast, experts=4)
    assert main([str(trace), "--cached", "0.5"]) == 0
    assert capsys.readouterr().out.endswith("| 50.0% " + "| 90.0% " * 5 + "| 50.0% |\n")
    trace.write_text("rubbish")
    assert main([str(trace)]) == 1
    assert "is not a trace" in capsys.readouterr().err
