"""What the bench's case for the KV cache makes of its program's figures."""

import json

import pytest

from bench import cache_case
from bench.report import Result


@pytest.mark.parametrize(
    ("cache", "change", "failed"),
    [
        ("ram", {}, []),
        ("ram", {"digest": "other"}, ["Logits match"]),
        ("ram", {"kept": 1 << 27}, ["VRAM between steps is flat"]),
        ("offloaded", {"speed": 10.1}, ["As fast as the offloaded cache"]),
        ("in_place", {"tokens": [1, 3]}, ["Tokens match, in place"]),
    ],
)
def test_each_check_can_fail(cache: str, change: dict[str, object], failed: list[str]) -> None:
    usual = {"speed": 10, "kept": 0, "peak": 0, "tokens": [1, 2], "digest": "same"}
    runs = {
        (name, context): {"cache": name, "context": context, **usual}
        for name in cache_case.LABELS
        for context in (cache_case.SHORT, cache_case.LONG)
    }
    runs[cache, cache_case.LONG] |= change
    result = Result("ram-cache")
    cache_case.show(result, "\n".join(map(json.dumps, runs.values())))
    assert [row.label for row in result.rows if row.passed is False] == failed
