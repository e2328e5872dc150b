"""While a model only decodes, its cache has the buffers' VRAM. The programs check every result."""

import re

from tests.harness import MIB
from tests.test_accel import VRAM, assert_all_fast, both_kinds, engine


def chat(run, case, *args, **settings):
    """The result, and the slots of a bank of the cache each time that it grew."""
    result = engine(run, "lending", case, "moe", *args, log="info", **settings)
    slots = [int(count) for count in re.findall(r"cache holds (\d+) of", result.stderr)]
    return result, slots


def test_a_long_reply_borrows_the_buffers_and_a_prompt_has_them_back(run):
    result, slots = chat(run, "long_reply")
    _, unlent = chat(run, "short_reply")
    assert max(slots) > 1.2 * max(unlent)
    assert result.stats["launches"]["in_place"] == 0


def test_a_prompt_that_gives_no_warning_has_one_launch_in_place(run):
    result, _ = chat(run, "prompt_with_no_warning")
    assert result.stats["launches"]["in_place"] == 1


def test_the_buffers_stay_as_long_as_a_graph_that_uses_them(run):
    _, kept = chat(run, "captured_prompt", "kept")
    _, lent = chat(run, "captured_prompt", "destroyed")
    assert max(lent) > 1.2 * max(kept)


def test_they_stay_while_experts_are_read_in_place(run):
    _, in_place = chat(run, "reply_in_place")
    _, unlent = chat(run, "short_reply")
    assert max(in_place) == max(unlent)


def test_after_its_first_step_a_model_has_most_of_the_slack(run):
    stats = engine(run, "paths", "tokens", "dense", "live").stats
    assert VRAM["dense"] - stats["peak_bytes"]["vram"] < 4 * MIB


@both_kinds
def test_a_pool_that_grows_later_still_gets_vram(run, kind):
    assert_all_fast(engine(run, "lending", "pool_outgrows_the_slack", kind), kind)
