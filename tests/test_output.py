"""Messages and the summary, wherever they go, do the program no harm."""

import pytest

from tests.harness import SMALL_CARD, on_small_card

pytestmark = pytest.mark.builds("release")
BAD_OUTPUTS = ["closed_pipe", "closed_socket", "full_pipe", "full_socket", "large_file"]


@pytest.mark.parametrize("how", BAD_OUTPUTS)
def test_a_message_neither_kills_nor_blocks_the_program(run, how):
    result = on_small_card(run, "guest", "with_bad_stderr", how, GREENBOOST_LOG="debug")
    assert result.stats["peak_bytes"]["ram"] > 0


def test_the_programs_own_sigpipe_is_not_swallowed(run):
    assert run("scenarios/guest", "own_signal_stays_pending", env=SMALL_CARD).status == 0
