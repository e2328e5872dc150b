"""Kernels that do what the graph does not tell. The programs check every result."""

import pytest

from tests.test_accel import accelerated, both_kinds, both_ways, engine

pytestmark = pytest.mark.builds("release", "asan-memfd")


@both_ways
def test_a_kernel_is_tried_once_for_each_pattern(run, way):
    stats = engine(run, "probation", "honest", "moe", way).stats
    # Two launches in each of two shapes of layer.
    assert stats["probation"] == {"passed": 4, "failed": 0}


@both_ways
def test_a_kernel_that_misses_high_slots_is_gathered(run, way):
    stats = engine(run, "probation", "scans", "moe", way).stats
    assert stats["launches"]["gathered"] > stats["launches"]["cached"] == 0
    assert (stats["probation"], stats["launches"]["in_place"]) == ({"passed": 4, "failed": 4}, 0)


@both_ways
@pytest.mark.parametrize("case", ["peeks", "peeks_in_a_prompt"])
def test_a_kernel_that_reads_other_experts_runs_in_place(run, case, way):
    result = engine(run, "probation", case, "moe", way)
    assert result.stats["probation"]["failed"] > accelerated(result) == 0


@both_kinds
@both_ways
def test_a_kernel_that_depends_on_an_address_runs_in_place(run, kind, way):
    result = engine(run, "probation", "uses_the_address", kind, way)
    assert result.stats["probation"]["failed"] > accelerated(result) == 0


def test_a_kernel_whose_inputs_cannot_be_made_up_is_not_trusted_in_a_capture(run):
    result = engine(run, "probation", "prompt_captured_at_once", "moe", "graph")
    assert result.stats["probation"] == {"passed": 0, "failed": 0}
    assert (accelerated(result), len(result.messages)) == (0, 1)


@pytest.mark.sim_only
@pytest.mark.builds("release")
def test_a_trial_is_put_off_while_its_stream_waits_for_the_host(run):
    launches = engine(run, "probation", "behind_a_wait", "moe", "live").stats["launches"]
    assert launches["in_place"] > 0 < launches["cached"]


def test_junk_in_a_pool_is_no_difference_beside_results_that_agree(run):
    stats = engine(run, "probation", "litters", "moe", "live", accel="verify").stats
    assert stats["probation"]["passed"] > stats["probation"]["failed"] == 0
    assert stats["verify"]["launches"] > stats["verify"]["differences"] == 0
