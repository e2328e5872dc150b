"""RAM that the program pins itself."""

import pytest

from tests.harness import Runner, on_small_card

pytestmark = pytest.mark.builds("release", "asan")


@pytest.mark.parametrize("way", ["cuMemHostAlloc", "cuMemAllocHost", "cuMemHostRegister"])
def test_it_is_taken_off_the_budget(run: Runner, way: str) -> None:
    assert on_small_card(run, "pins", "counts", way).stats["refused_allocations"] == 1


@pytest.mark.parametrize(
    "case", ["failures_change_nothing", "ends_with_its_context", "others_count_it"]
)
def test_it_is_given_back_and_is_no_spill(run: Runner, case: str) -> None:
    result = on_small_card(run, "pins", case)
    assert (result.stats["peak_bytes"]["ram"], result.stderr) == (0, "")


def test_only_a_process_that_spills_is_refused(run: Runner) -> None:
    result = on_small_card(run, "pins", "only_a_process_that_spills_is_refused")
    assert result.stderr.count("asked to pin 32.0 MiB") == 1
