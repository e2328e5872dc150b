"""What the bench takes for a leak, once ollama has unloaded a model."""

import pytest

from bench import ollama_cases
from bench.ollama_cases import Holdings
from tests.harness import MIB

IDLE = 600 * MIB
PROBE = Holdings(IDLE + 500 * MIB, 0, 1)


@pytest.mark.parametrize(
    ("last", "left"),
    [
        (Holdings(IDLE, 0, 0), ""),
        (Holdings(IDLE - MIB, 0, 0), ""),
        (Holdings(IDLE + 2 * MIB, 0, 0), "2 MiB of VRAM, 0 claims, 0 runners"),
        (Holdings(IDLE, 1, 0), "0 MiB of VRAM, 1 claims, 0 runners"),
        (Holdings(IDLE, 0, 1), "0 MiB of VRAM, 0 claims, 1 runners"),
    ],
)
def test_only_what_outlasts_a_probe_is_a_leak(monkeypatch, last, left):
    seen = iter([PROBE])
    clock = iter(range(100))
    monkeypatch.setattr(ollama_cases, "_holdings", lambda *_: next(seen, last))
    monkeypatch.setattr(ollama_cases.time, "monotonic", lambda: next(clock, 100))
    assert ollama_cases._left_behind(None, None, None, IDLE) == left
