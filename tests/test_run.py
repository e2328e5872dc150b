"""greenboost run, and the command line of every command."""

import json
import os
import re
import shutil
import signal
from pathlib import Path

import pytest

from tests.harness import BUILD, MIB, TOP, Result, Runner

# The sanitized command would preload its sanitized shim into the system's programs.
execs_system_program = pytest.mark.builds("release")
single_threaded = pytest.mark.builds("release", "asan")

OPTIONS = re.findall(
    r'\{ "([\w-]+)", "(GREENBOOST_\w+)"', (TOP / "libshim/base/options.c").read_text()
)


def greenboost(run: Runner, *args: object, **env: object) -> Result:
    return run(run.tool, *args, env=env, shim=False)


def write_user_file(run: Runner, text: str) -> Path:
    path = run.home / "config/greenboost.conf"
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


@single_threaded
def test_help_lists_every_option(run: Runner) -> None:
    text = greenboost(run, "run", "--help").ok().stdout
    assert {"vram", "headroom", "ram", "report", "accel", "stats", "log"} <= dict(OPTIONS).keys()
    for name, variable in OPTIONS:
        assert f"  --{name} " in text
        assert variable in text
    assert re.search(r"^  run ", greenboost(run, "--help").ok().stdout, re.MULTILINE)


@single_threaded
@pytest.mark.parametrize("args", ["--version", "run --version"])
def test_version(run: Runner, args: str) -> None:
    expected = "greenboost " + (TOP / "VERSION").read_text()
    assert greenboost(run, *args.split()).ok().stdout == expected


@single_threaded
@pytest.mark.parametrize(
    ("args", "words"),
    [
        ("walk", ['"walk"']),
        ("run", ["no program"]),
        ("run --vram 1G --", ["no program"]),
        ("run --vram", ["--vram", "SIZE"]),
        ("run --vram -- true", ["--vram", "SIZE"]),
        ("run --vram 12 true", ["--vram", '"12"', "12G"]),
        ("run --vram=-1G true", ["--vram", '"-1G"']),
        ("run --ram= true", ["--ram", '""']),
        ("run --accel maybe true", ["--accel", '"maybe"', "on|off|verify"]),
        ("run --vrma 1G true", ['"--vrma"']),
        ("run -x true", ['"-x"']),
        ("run --stats missing/stats.json true", ["--stats", "missing/stats.json"]),
        ("run --disk missing true", ["--disk: cannot make a file in missing: No such"]),
        ("run --disk /dev/shm true", ["--disk: /dev/shm is a tmpfs"]),
    ],
)
def test_a_mistake_exits_2_and_is_named(run: Runner, args: str, words: list[str]) -> None:
    result = greenboost(run, *args.split())
    assert (result.status, result.stdout) == (2, "")
    assert all(word in result.stderr for word in words), result.stderr


@pytest.mark.builds("asan")
@pytest.mark.parametrize(
    ("args", "ending"),
    [
        ("docter", "did you mean doctor?"),
        ("STATUS", "did you mean status?"),
        ("help", "did you mean --help?"),
        ("--wtach", "did you mean --watch?"),
        ("--json --wach", "did you mean --watch?"),
        ("status -json", "did you mean --json?"),
        ("release --fro 5", "did you mean --for?"),
        ("run --vrma=1G true", "did you mean --vram?"),
        ("run --head 1G true", "did you mean --headroom?"),
        ("run -vram 1G true", "did you mean --vram?"),
        ("run --verison", "did you mean --version?"),
        ("plan --contxt 8 m", "did you mean --context?"),
        ("plan --link_speed 8 m", "did you mean --link-speed?"),
        ("plan --json=1 m", "--json takes no value"),
        ("doctor --jsno", "did you mean --json?"),
        ("enable olama", "did you mean ollama?"),
        ("enable --dryrun", "did you mean --dry-run?"),
        ("disable", "greenboost disable ollama"),
        ("pool --hlep", "did you mean --help?"),
        ("pool 40", "such as 40G"),
        ("swap stauts", "did you mean status?"),
        ("swap serve --gpu 0 -size 1G", '"-size"; did you mean --size?'),
        ("swap serve --sokcet x", "did you mean --socket?"),
        ("walk", "greenboost --help lists them"),
        (f"run --{'x' * 99} true", "greenboost run --help lists them"),
    ],
)
def test_a_mistyped_word_gets_a_suggestion(run: Runner, args: str, ending: str) -> None:
    result = greenboost(run, *args.split())
    assert (result.status, result.stdout) == (2, "")
    assert result.stderr.endswith(f"{ending}\n")


@pytest.mark.builds("asan")
@pytest.mark.parametrize("name", ["disksize", "disk_size", "--disk-size", "GREENBOOST_DISK_SIZE"])
def test_so_does_a_name_in_a_config_file(run: Runner, name: str) -> None:
    path = write_user_file(run, f"{name} = 1G\n")
    assert greenboost(run, "run", "true").messages == [
        f'greenboost: {path}:1: unknown option "{name}"; did you mean disk-size?'
    ]


@execs_system_program
def test_the_disk_is_checked_and_passed_on_as_absolute(run: Runner) -> None:
    # The home directory may be on a tmpfs.
    result = greenboost(
        run, "run", "--disk", os.path.relpath(BUILD, run.home), "printenv", "GREENBOOST_DISK"
    )
    path = Path(result.ok().stdout.strip())
    assert path.is_absolute()
    assert path.samefile(BUILD)

    write_user_file(run, "disk = missing\n")
    assert greenboost(run, "run", "true").status == 2
    greenboost(run, "run", "--enable", "off", "true").ok()


@single_threaded
def test_a_bad_variable_or_file_stops_the_run(run: Runner) -> None:
    result = greenboost(run, "run", "true", GREENBOOST_RAM="lots")
    assert result.status == 2
    assert 'GREENBOOST_RAM: bad value "lots"' in result.stderr

    path = write_user_file(run, "# mine\nvram = big\n")
    result = greenboost(run, "run", "true")
    assert result.status == 2
    assert f'{path}:2: bad value "big"' in result.stderr


@single_threaded
@pytest.mark.parametrize(("program", "status"), [("./missing", 127), ("./text", 126), ("/", 126)])
def test_a_program_that_cannot_run(run: Runner, program: str, status: int) -> None:
    (run.home / "text").write_text("not a program\n")
    result = greenboost(run, "run", program)
    assert result.status == status
    assert f"cannot run {program}" in result.stderr


@execs_system_program
@pytest.mark.parametrize(
    ("script", "status"),
    [("exit 0", 0), ("exit 42", 42), ("kill -TERM $$", -signal.SIGTERM)],
)
def test_status_and_signals_are_the_programs(run: Runner, script: str, status: int) -> None:
    result = greenboost(run, "run", "sh", "-c", script)
    assert (result.status, result.stderr) == (status, "")


@execs_system_program
@pytest.mark.parametrize("flags", ["--vram 1G", "--vram=1G", "--vram 1G --", "--vram 2G --vram=1G"])
def test_flags_end_at_the_program(run: Runner, flags: str) -> None:
    script = 'printf "%s|" "$GREENBOOST_VRAM" "$@"'
    result = greenboost(run, "run", *flags.split(), "sh", "-c", script, "sh", "--ram", "a b", "--")
    assert result.ok().stdout == "1G|--ram|a b|--|"


@execs_system_program
def test_an_existing_preload_is_kept(run: Runner) -> None:
    other = run.path("libs/neighbour.so")
    result = greenboost(run, "run", "printenv", "LD_PRELOAD", LD_PRELOAD=other).ok()
    assert result.stdout.strip().split(":") == [str(other), str(run.shim.resolve())]


@pytest.mark.sim_only
@single_threaded
def test_a_flag_beats_a_variable_which_beats_the_file(run: Runner) -> None:
    def total(*flags: str, **env: object) -> float:
        result = greenboost(run, "run", *flags, run.path("scenarios/capacity"), "report", **env)
        return int(result.ok().stdout.split()[1]) / MIB

    write_user_file(run, "vram = 32M\nreport = real\n")
    assert total() == 32
    assert total(GREENBOOST_VRAM="48M") == 48
    assert total("--vram", "64M", GREENBOOST_VRAM="48M") == 64
    assert total("--vram", "64M", GREENBOOST_VRAM="nonsense") == 64


@execs_system_program
def test_the_programs_section_applies_to_what_run_prepares(run: Runner) -> None:
    write_user_file(run, "[program true]\nstats = missing/stats.json\n")
    greenboost(run, "run", "sh", "-c", ":").ok()
    assert "--stats: cannot write missing" in greenboost(run, "run", "true").stderr


@execs_system_program
def test_a_child_in_another_directory_spills(run: Runner) -> None:
    flags = ["--vram", "64M", "--ram", "128M", "--stats", "out.json"]
    script = 'cd / && "$0" spills && true'
    greenboost(run, "run", *flags, "sh", "-c", script, run.path("scenarios/spill")).ok()
    assert json.loads((run.home / "out.json").read_text())["peak_bytes"]["ram"] >= 32 * MIB


@pytest.mark.sim_only
@execs_system_program
@pytest.mark.parametrize("prefix", ["plain", "with space"])
def test_an_installed_copy_finds_its_shim(run: Runner, prefix: str) -> None:
    bin_dir, lib_dir = run.home / prefix / "bin", run.home / prefix / "lib"
    bin_dir.mkdir(parents=True)
    tool = shutil.copy(run.tool, bin_dir)
    args = ["run", "--report", "1G", run.path("scenarios/capacity"), "report"]
    result = run(tool, *args, shim=False)
    assert result.status == 125
    assert run.shim.name in result.stderr

    lib_dir.mkdir()
    shutil.copy(run.shim, lib_dir)
    assert int(run(tool, *args, shim=False).ok().stdout.split()[1]) == 1024 * MIB
