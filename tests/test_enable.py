"""greenboost enable and disable, in a made-up root and with a stand-in for systemctl."""

import os
import shutil
import signal
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.harness import TOP, Result, Runner
from tests.rooted import put, rooted

UNIT = "etc/systemd/system/ollama.service"
DROPIN = f"{UNIT}.d/greenboost.conf"
COPY = "usr/local/lib/greenboost-ollama/libgreenboost_cuda.so"
VERSION = (TOP / "VERSION").read_text().strip()

pytestmark = [pytest.mark.builds("release"), pytest.mark.sim_only]


@dataclass
class Host:
    run: Runner
    root: Path
    tool: Path

    def systemctl(self, verb: str) -> None:
        env = {"TEST_ROOT": self.root}
        self.run(self.run.home / "bin/systemctl", verb, env=env, shim=False).ok()

    def configure(self, *variables: str, file: str = UNIT) -> None:
        lines = "".join(f'\nEnvironment="{variable}"' for variable in variables)
        put(self.root, {file: f"[Service]{lines}"})
        self.systemctl("daemon-reload")

    def install(self, prefix: str) -> Path:
        """Returns the library."""
        directory = self.root / prefix
        directory.mkdir(parents=True)
        self.tool = Path(shutil.copy(self.run.directory / "greenboost-rooted", directory))
        library = Path(shutil.copy(self.run.shim, directory))
        for path in [library, *library.parents[: len(Path(prefix).parts)]]:
            path.chmod(0o755)
        return library

    def __call__(self, line: str, **env: object) -> Result:
        env = {"PATH": self.run.home / "bin", "SIM_VRAM": "12G"} | env
        return rooted(self.run, *line.split(), tool=self.tool, **env)

    def files(self) -> dict[Path, object]:
        return {path: path.is_dir() or path.read_bytes() for path in self.root.rglob("*")}

    @property
    def dropin(self) -> str:
        return (self.root / DROPIN).read_text()

    @property
    def pid(self) -> int:
        file = self.run.home / "pid"
        return int(file.read_text()) if file.exists() else 0

    def service(self, entry: str) -> str:
        return Path(f"/proc/{self.pid}/{entry}").read_text()


@pytest.fixture
def host(run: Runner) -> Iterator[Host]:
    script = TOP / "tests/rooted/systemctl.py"
    put(run.home, {"bin/systemctl": f'#!/bin/sh\nexec "{sys.executable}" -IS "{script}" "$@"'})
    (run.home / "bin/systemctl").chmod(0o755)
    host = Host(run, run.home / "root", Path())
    (host.root / "usr/local/lib").mkdir(parents=True)
    host.install("home/me/build")
    host.configure("PATH=/a b:/c")
    yield host
    if host.pid:
        os.kill(host.pid, signal.SIGKILL)


def test_a_running_service_gets_the_library_and_loses_it_again(host: Host) -> None:
    host.systemctl("restart")
    before = host.files()
    output = host("enable ollama").ok().stdout
    assert output.index(host.dropin) < output.index("Restarting")
    assert f"(pid {host.pid}) has loaded" in output
    assert str(host.root / COPY) in host.service("maps")
    assert "OLLAMA_CONTEXT_LENGTH=4096\0" in host.service("environ")
    made = {str(path.relative_to(host.root)) for path in host.files().keys() - before.keys()}
    assert made == {DROPIN, f"{UNIT}.d", COPY, str(Path(COPY).parent)}

    host("disable ollama").ok()
    assert host.files() == before
    assert "libgreenboost" not in host.service("maps")
    assert "not enabled" in host("disable ollama").ok().stdout


@pytest.mark.parametrize(
    ("habit", "words"), [("ignore", "started without the library"), ("die", "not stay running")]
)
def test_what_has_no_effect_is_undone(host: Host, habit: str, words: str) -> None:
    host.systemctl("restart")
    before = host.files()
    patience = 1500 if habit == "die" else None
    result = host("enable ollama", TEST_SERVICE=habit, TEST_PATIENCE_MS=patience)
    assert (result.status, host.files()) == (1, before)
    assert words in result.stderr
    assert "LD_PRELOAD" not in host.service("environ")


def test_a_later_dropin_that_wins_is_noticed_before_any_restart(host: Host) -> None:
    host.systemctl("restart")
    host.configure("LD_PRELOAD=/other.so", file=f"{UNIT}.d/override.conf")
    before, pid = host.files(), host.pid
    result = host("enable ollama")
    assert (result.status, host.files(), host.pid) == (1, before, pid)
    assert "another drop-in" in result.stderr


@pytest.mark.builds("asan")
def test_again_it_follows_the_card_and_a_failure_keeps_the_old(host: Host) -> None:
    host.configure("LD_PRELOAD=/a%%b.so /old/libgreenboost_cuda.so")
    (host.root / f"{UNIT}.d").mkdir()
    before = host.files()
    assert "not running" in host("enable ollama").ok().stdout
    host("enable ollama", SIM_VRAM="24G").ok()
    assert host.dropin.endswith(
        f'Environment="LD_PRELOAD=/a%%b.so:{host.root / COPY}"\n'
        'Environment="OLLAMA_CONTEXT_LENGTH=32768"\n'
    )
    enabled = host.files()
    result = host("enable ollama", SIM_GPUS=0)
    assert (result.status, host.files()) == (1, enabled)
    assert "no NVIDIA GPU" in result.stderr
    assert host.dropin in host("enable --dry-run ollama").ok().stdout

    host("disable ollama").ok()
    assert (host.files(), host.pid) == (before, 0)


@pytest.mark.parametrize(
    ("variable", "config", "context"),
    [
        ("A=b", "", "32768"),
        ("OLLAMA_CONTEXT_LENGTH=9000", "", None),
        (f"OLLAMA_GPU_OVERHEAD={2 << 30}", "", "4096"),
        ("GREENBOOST_REPORT=real", "", None),
        ("A=b", "[program ollama]\nvram = 8G", "4096"),
    ],
)
def test_the_context_follows_the_services_settings_and_not_the_callers(
    host: Host, variable: str, config: str, context: str | None
) -> None:
    put(host.root, {"etc/greenboost.conf": config})
    host.configure(variable)
    before = host.files()
    callers = {"OLLAMA_CONTEXT_LENGTH": 1, "GREENBOOST_VRAM": "1G"}
    output = host("enable --dry-run ollama", SIM_VRAM="24G", **callers).ok().stdout
    assert output.partition("CONTEXT_LENGTH=")[2].partition('"')[0] == (context or "")
    assert host.files() == before


@pytest.mark.parametrize(
    ("prefix", "mode", "stays"),
    [
        ("opt/a", 0o755, True),
        ("opt/a", 0o750, False),
        ("opt/a", 0o775, False),
        ("opt/a b", 0o755, False),
        ("tmp/a", 0o755, False),
        (f"opt/greenboost-{VERSION}-linux-x86_64/lib", 0o755, False),
    ],
)
def test_only_a_library_that_is_public_and_safe_stays_where_it_is(
    host: Host, prefix: str, mode: int, stays: bool
) -> None:
    library = host.install(prefix)
    library.parent.parent.chmod(mode)
    output = host("enable --dry-run ollama").ok().stdout
    assert f'LD_PRELOAD={library if stays else host.root / COPY}"' in output


def test_the_service_outlives_the_python_environment_that_enabled_it(host: Host) -> None:
    package = host.install("opt/pipx/greenboost").parent
    (package / "__main__.py").touch()
    assert "gets a copy" in host("enable ollama").ok().stdout
    shutil.rmtree(package)
    host.systemctl("restart")
    host.install("home/me/another")
    assert host("enable --dry-run ollama").ok().stdout.count(str(host.root / COPY)) == 1
    host("disable ollama").ok()
    assert not (host.root / COPY).exists()


def test_a_user_is_given_a_command_that_sudo_can_find(host: Host) -> None:
    # In a user namespace with no mapping, even root is bound by a directory's mode.
    user = ["/usr/bin/unshare", "--user"]
    if host.run(*user, "true", shim=False).status:
        pytest.skip("needs user namespaces")
    (host.root / UNIT).parent.chmod(0o555)
    env = {"PATH": host.run.home / "bin", "TEST_ROOT": host.root}
    result = host.run(*user, host.tool, "enable", "ollama", env=env, shim=False)
    assert result.status == 1
    assert result.stderr.endswith(f"use sudo '{host.tool}' enable ollama\n")


@pytest.mark.parametrize("variable", ["HOME={}", "CUDA_CACHE_PATH={}/cache"])
def test_the_driver_makes_nothing_among_the_services_files(host: Host, variable: str) -> None:
    host.configure(variable.format(host.root / "home/me"))
    before = host.files()
    host("enable --dry-run ollama", TEST_CACHE=1).ok()
    assert host.files() == before


@pytest.mark.parametrize("command", ["enable", "disable"])
def test_an_edited_dropin_is_left_alone(host: Host, command: str) -> None:
    host("enable ollama").ok()
    put(host.root, {DROPIN: host.dropin + "Environment=OLLAMA_HOST=x"})
    before = host.files()
    result = host(f"{command} ollama")
    assert (result.status, host.files()) == (1, before)
    assert "left alone" in result.stderr


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"etc/greenboost.conf": "vram = big"}, 'greenboost.conf:1: bad value "big"'),
        ({"../bin/systemctl": "#!/bin/sh\necho LoadState=not-found"}, "run -- ollama serve"),
        ({"../bin/systemctl": "#!/bin/sh\necho no bus >&2; exit 1"}, "no bus"),
        ({str(Path(COPY).parent): "in the way"}, "cannot write"),
    ],
)
def test_an_obstacle_changes_nothing(host: Host, files: dict[str, str], words: str) -> None:
    put(host.root, files)
    before = host.files()
    result = host("enable ollama")
    assert (result.status, host.files()) == (1, before)
    assert words in result.stderr
