"""The process is the program's: its locale, its threads, and the programs that it starts."""

import subprocess
from pathlib import Path

import pytest

from tests.harness import SMALL_CARD

pytestmark = pytest.mark.builds("release")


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
    result = run("scenarios/guest", "on_a_small_stack", 16384, env=env).ok()
    assert result.stats["peak_bytes"]["ram"] > 0
