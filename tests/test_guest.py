"""The process is the program's: its locale, its threads, and the programs that it starts."""

import subprocess
from pathlib import Path

import pytest

from tests.harness import POOL_LOADED, SMALL_CARD

pytestmark = pytest.mark.builds("release")
EXECS = ["execve", "execvpe", "fexecve", "execveat", "execle", "execv", "execvp", "execl", "execlp"]
SPAWNS = ["system", "popen", "posix_spawn", "posix_spawnp", "vfork"]


@pytest.mark.skipif(not Path("/usr/share/i18n/locales/tr_TR").exists(), reason="needs locales")
def test_options_are_read_alike_in_a_turkish_locale(run):
    subprocess.run(["localedef", "-i", "tr_TR", "-f", "ISO-8859-9", run.home / "tr"], check=True)
    (run.home / "config").mkdir()
    text = "LINK-SPEED = 2.5\nDISK-SIZE = 1GIB\n[PROGRAM BIG]\nlog = INFO\n"
    (run.home / "config/greenboost.conf").write_text(text)
    (run.home / "big").symlink_to(run.path("scenarios/guest"))
    env = SMALL_CARD | {"LOCPATH": run.home, "LC_ALL": "tr", "GREENBOOST_ACCEL": "VERIFY"}
    assert "of a budget of" in run(run.home / "big", "in_the_users_locale", env=env).ok().stderr


@pytest.mark.sim_only
@pytest.mark.builds("release", "memfd")
def test_a_thread_with_the_smallest_stack_can_spill(run):
    (run.home / "config").mkdir()
    (run.home / "config/greenboost.conf").write_text("[program other]\nstats = none\n")
    env = {"SIM_VRAM": "64M", "GREENBOOST_STATS": "stats.json", "GREENBOOST_LOG": "debug"}
    result = run(
        "scenarios/guest", "asks_spills_and_is_refused", env=env | {"TEST_STACK": 16384}
    ).ok()
    assert result.stats["peak_bytes"]["ram"] > 0


@pytest.mark.skipif(POOL_LOADED, reason="this machine has the module loaded")
@pytest.mark.parametrize("way", EXECS + SPAWNS)
def test_another_program_does_not_inherit_the_oom_score(run, way):
    result = run("scenarios/starter", "scores", way, env=SMALL_CARD).ok()
    usual, raised, inherited, *after = map(int, result.stdout.split())
    if abs(usual) == 1000:
        pytest.skip("oom_score_adj is at one of its ends already")
    assert inherited == usual < raised
    assert after == [raised] * (way in SPAWNS)
