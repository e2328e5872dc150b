"""The fast path where ggml's functions show nothing: linked in, or behind RPC."""

import shutil
from pathlib import Path

import pytest

from tests.test_accel import accelerated, assert_all_fast, both_kinds, engine
from tests.test_disk import variables

pytestmark = pytest.mark.builds("release", "asan")
both_backends = pytest.mark.parametrize("case", ["loaded_backend", "static_backend"])


def linked_in(run, case, kind, oddity):
    backend = run.path("accel/libggml-stand-in.so")
    return engine(run, "linked_in", case, kind, oddity, str(backend))


def notices(result):
    return [line for line in result.messages if "not recognised" in line]


@both_backends
@both_kinds
def test_a_program_with_ggml_linked_in_takes_the_fast_path(run, case, kind):
    assert_all_fast(linked_in(run, case, kind, "none"), kind)


@pytest.mark.builds("release")
@pytest.mark.parametrize("release", ["older", "newer"])
def test_entries_may_move_between_the_releases_of_a_static_program(run, release):
    assert_all_fast(linked_in(run, "static_backend", "moe", release), "moe")


def test_a_static_program_may_be_at_a_fixed_address(run):
    assert_all_fast(engine(run, "llama-fixed", "static_backend", "moe", "none"), "moe")


@pytest.mark.builds("release")
@pytest.mark.skipif(not Path("/proc/self/pagemap").exists(), reason="needs /proc/self/pagemap")
def test_variables_that_the_program_never_wrote_are_not_read(run):
    assert_all_fast(linked_in(run, "large_variables", "moe", "none"), "moe")


@pytest.mark.builds("release")
@both_backends
@pytest.mark.parametrize("oddity", ["shuffled", "uncertified"])
def test_weights_that_are_not_as_predicted_are_read_in_place(run, case, oddity):
    result = linked_in(run, case, "moe", oddity)
    assert result.stats["peak_bytes"]["ram"] > accelerated(result) == 0
    assert not notices(result)


@pytest.mark.builds("release")
@pytest.mark.parametrize(
    ("case", "oddity", "what"),
    [
        ("loaded_backend", "newer", "this program's ggml"),
        ("static_backend", "other-device", "this program's ggml"),
        ("static_backend", "other-type", "this program's ggml"),
        ("static_backend", "other-backend", "the backend"),
        ("static_backend", "two-runs", "the backend"),
        ("static_backend", "other-buffers", "the buffers"),
        ("static_backend", "other-graphs", "the graphs"),
        ("static_backend", "renumbered", "the graphs"),
    ],
)
def test_a_ggml_that_is_not_understood_runs_in_place_and_is_named_once(run, case, oddity, what):
    result = linked_in(run, case, "moe", oddity)
    assert result.stats["peak_bytes"]["ram"] > accelerated(result) == 0
    [line] = notices(result)
    assert what in line


@pytest.mark.builds("release")
@both_kinds
@pytest.mark.parametrize(
    ("oddity", "library", "loads"),
    [
        ("none", "other.so", True),
        ("floats", "libcublas.so.13", True),
        ("floats", "other.so", False),
    ],
)
def test_what_a_linked_in_cublas_reads_stays_off_the_disk(run, disk, kind, oddity, library, loads):
    path = shutil.copy(run.path("libs/neighbour.so"), run.home / library)
    env = variables(disk, kind, ram="32M" if kind == "moe" else "16M")
    result = run("accel/linked_in", "floats", kind, oddity, path, env=env)
    assert (result.status == 0, "out of memory" in result.stderr) == (loads, not loads)


@both_kinds
def test_an_rpc_server_takes_the_fast_path_for_each_client(run, kind):
    assert_all_fast(engine(run, "rpc-server", "two_clients", kind), kind)


@pytest.mark.builds("release")
def test_an_rpc_server_says_if_no_graph_shows_its_weights(run):
    result = engine(run, "rpc-server", "partial_graphs", "moe")
    assert accelerated(result) == 0
    assert result.stderr.count("no graph of this client's") == 1
