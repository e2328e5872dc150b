"""Unpacks Debian packages into a directory. It needs no root, and installs nothing.

apt runs with state of its own, on the mirror that this machine already uses, so it can reach
suites that the machine's sources do not list.
"""

import fcntl
import os
import platform
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
NO_BACKPORTS = {"bullseye", "testing"}


class UnavailableError(Exception):
    """This machine cannot get something that the tests need. The text is the reason to show."""


def output(*command: str | Path, cwd: Path | None = None) -> str:
    # The make that started the tests must not pass its options and variables on.
    passed_on = {"MAKEFLAGS", "MFLAGS", "MAKELEVEL"}
    env = {name: value for name, value in os.environ.items() if name not in passed_on}
    done = subprocess.run(
        command,
        cwd=cwd,
        env=env | {"LC_ALL": "C"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{done.stdout[-8000:]}")
    return done.stdout


@contextmanager
def locked(directory: Path) -> Iterator[None]:
    """Keeps other processes, such as pytest's workers, out of a directory."""
    directory.mkdir(parents=True, exist_ok=True)
    with open(directory.parent / f"{directory.name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def host_release() -> str:
    system = platform.freedesktop_os_release()
    if system["ID"] != "debian" or platform.machine() != "x86_64":
        here = f"{system['PRETTY_NAME']} on {platform.machine()}"
        raise UnavailableError(f"the guests are made on Debian for x86_64, and this is {here}")
    return system["VERSION_CODENAME"]


def mirror() -> str:
    # This lists what the sources name, whether or not `apt-get update` has been run.
    query = ["indextargets", "--no-release-info", "--format", "$(RELEASE) $(REPO_URI)"]
    for line in output("apt-get", *query).splitlines():
        suite, _, uri = line.partition(" ")
        if suite in (host_release(), "stable", "oldstable"):
            return uri
    raise UnavailableError(f"apt's sources name no mirror of Debian {host_release()}")


class Archive:
    """A Debian release, and its backports if it has them."""

    def __init__(self, release: str, cache: Path) -> None:
        self.release = release
        self.suites = [release] if release in NO_BACKPORTS else [release, f"{release}-backports"]
        self.state = cache / f"apt-{release}"
        self.updated = False
        cache.mkdir(parents=True, exist_ok=True)

    def apt(self, tool: str, *args: str, cwd: Path | None = None) -> str:
        """One at a time: an update replaces the lists and the cache under whoever reads them."""
        with locked(self.state):
            if not self.updated:
                self._update()
            return self._run(tool, *args, cwd=cwd)

    def _run(self, tool: str, *args: str, cwd: Path | None = None) -> str:
        settings = {
            "Dir::Etc::SourceList": self.state / "sources.list",
            "Dir::Etc::SourceParts": self.state / "empty",
            "Dir::Etc::PreferencesParts": self.state / "empty",
            "Dir::State::Lists": self.state / "lists",
            "Dir::State::Status": self.state / "status",
            "Dir::Cache": self.state,
            "Dir::Cache::PkgCache": "pkgcache.bin",
            "Acquire::Languages": "none",
            "Acquire::Retries": 3,
            "APT::Install-Recommends": "false",
            "Debug::NoLocking": "true",
        }
        options = [f"-o{name}={value}" for name, value in settings.items()]
        try:
            return output(tool, "-q", *options, *args, cwd=cwd)
        except RuntimeError as error:
            last_line = str(error).splitlines()[-1]
            raise UnavailableError(f"apt failed on Debian {self.release}: {last_line}") from error

    def _update(self) -> None:
        for directory in ("empty", "lists/partial", "archives/partial"):
            (self.state / directory).mkdir(parents=True, exist_ok=True)
        (self.state / "status").touch()
        source = f"deb [signed-by={KEYRING}] {mirror()}"
        sources = "".join(f"{source} {suite} main\n" for suite in self.suites)
        (self.state / "sources.list").write_text(sources)
        self._run("apt-get", "update", "--error-on=any")
        self.updated = True

    def dependencies(self, suite: str, package: str) -> list[str]:
        """What the package's version in `suite` depends on directly."""
        lines = self.apt("apt-cache", "depends", "--important", f"{package}/{suite}").splitlines()
        return [line.split()[1] for line in lines if "Depends:" in line]

    def closure(self, suite: str, packages: Sequence[str]) -> list[str]:
        """The packages and all that they need, each as NAME=VERSION."""
        plan = self.apt("apt-get", "--simulate", "-t", suite, "install", *packages)
        steps = [line.split() for line in plan.splitlines() if line.startswith("Inst ")]
        return [f"{step[1]}={step[2].lstrip('(')}" for step in steps]

    def unpack(self, packages: Sequence[str], root: Path) -> None:
        """Unpacks into a tree with a merged /usr."""
        for name in ("bin", "lib", "lib64", "sbin"):
            (root / "usr" / name).mkdir(parents=True, exist_ok=True)
            if not (root / name).is_symlink():
                (root / name).symlink_to(f"usr/{name}")
        tar = ["tar", "-x", "--keep-directory-symlink", "--no-same-owner", "-C", str(root)]
        with tempfile.TemporaryDirectory(dir=self.state.parent) as downloads:
            self.apt("apt-get", "download", *packages, cwd=Path(downloads))
            for deb in sorted(Path(downloads).iterdir()):
                pipe = 'set -o pipefail; dpkg-deb --fsys-tarfile "$0" | "$@"'
                output("bash", "-c", pipe, deb, *tar)


@contextmanager
def once(directory: Path, recipe: str) -> Iterator[bool]:
    """Yields True, with the directory emptied, unless it has been filled by the same recipe."""
    stamp = directory / ".recipe"
    with locked(directory):
        needed = not stamp.exists() or stamp.read_text() != recipe
        if needed:
            shutil.rmtree(directory)
            directory.mkdir()
        yield needed
        stamp.write_text(recipe)
