"""With no --disk, weights that do not fit stay in the model's file. The program checks results."""

import shutil
from dataclasses import replace

import pytest

from tests.harness import MIB
from tests.test_disk import EX_IOERR, assert_all_freed, both_kinds, paged, variables

pytestmark = pytest.mark.builds("release")
OUT_OF_MEMORY = "2\n"
# With these, the models would be refused but for their files.
RAM = {"moe": "40M", "dense": "16M"}


def from_file(run, case, kind, *args, **settings):
    return paged(run, None, "own_file", case, kind, *args, **{"ram": RAM[kind]} | settings)


@pytest.mark.builds("release", "asan")
@both_kinds
def test_a_model_that_is_read_in_pieces_runs_and_nothing_is_written(run, kind):
    result = from_file(run, "runs", kind)
    assert result.stats["disk"]["read_bytes"] > result.stats["disk"]["written_bytes"] == 0
    assert len(result.messages) == 1
    assert_all_freed(result)


def percent_cached(run, disk, case):
    (disk / "home").mkdir()
    try:
        return int(from_file(replace(run, home=disk / "home"), case, "moe").stdout)
    finally:
        shutil.rmtree(disk / "home")


def test_the_page_cache_keeps_no_second_copy(run, disk):
    assert percent_cached(run, disk, "runs") < 50


@pytest.mark.sim_only
def test_what_was_read_ahead_beyond_ram_is_evicted_first(run, disk):
    """Otherwise all would still be there but the quarter that has been uploaded."""
    assert percent_cached(run, disk, "is_read_ahead") < 60


def test_nor_is_it_written_with_a_directory(run, disk):
    stats = paged(run, disk, "own_file", "runs", "moe").stats
    assert stats["disk"]["written_bytes"] < MIB


def test_a_model_that_memory_can_hold_stays_there(run):
    env = variables(None, "moe", ram="72M")
    assert run("accel/own_file", "hold", "moe", env=env).ok().stats["peak_bytes"]["disk"] == 0


def test_each_model_reads_its_own_files(run, disk):
    stats = paged(run, disk, "own_file", "two_models", "dense", vram="64M", ram="56M").stats
    assert stats["disk"]["written_bytes"] < MIB < 64 * MIB < stats["peak_bytes"]["disk"]


def test_a_later_write_is_not_taken_for_the_files(run):
    assert from_file(run, "written_again", "moe").stats["disk"]["read_bytes"]


def test_weights_that_are_not_the_files_need_a_directory(run, disk):
    result = from_file(run, "differs_from_its_file", "moe", 100)
    assert result.stdout == OUT_OF_MEMORY
    assert "give --disk a directory" in result.messages[-1]
    result = paged(run, disk, "own_file", "differs_from_its_file", "moe", 100)
    assert result.stdout == "0\n"


def test_a_few_that_are_not_are_kept_in_ram(run):
    assert from_file(run, "differs_from_its_file", "moe", 3 * MIB).stdout == "0\n"


def test_a_file_that_is_cut_short_stops_the_program(run):
    result = run("accel/own_file", "cut_short", "moe", env=variables(None, "moe", ram=RAM["moe"]))
    assert result.status == EX_IOERR
    assert ".gguf: it ends too soon" in result.messages[-1]


@pytest.mark.parametrize(
    ("program", "case", "settings"),
    [
        ("own_file", ["refused", "moe"], {"disk_size": 0}),
        ("own_file", ["refused", "moe"], {"accel": "off"}),
        ("disk", ["does_not_fit", "moe", "no file is open"], {}),
    ],
)
def test_otherwise_it_is_out_of_memory(run, program, case, settings):
    env = variables(None, "moe", ram="32M", **settings)
    assert "out of memory" in run(f"accel/{program}", *case, env=env).ok().messages[-1]
