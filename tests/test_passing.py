"""A failure that has passed is not remembered."""

import pytest

from tests.harness import on_small_card

pytestmark = [pytest.mark.builds("release", "asan"), pytest.mark.sim_only]


def test_an_error_is_told_again_after_a_flood(run):
    *earlier, last = on_small_card(run, "passing", "refused_again_later").messages
    assert "2.0 GiB was asked for" in last
    told = sum("1.0 GiB was asked for" in line for line in earlier)
    left_out = sum(int(line.split()[-1]) for line in earlier if "left out" in line)
    assert 5 <= told < left_out == 100 - told
