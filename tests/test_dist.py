"""make dist: the tarball and the wheel, on this machine and in a root that has only glibc 2.28."""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.harness import BUILD, MIB, SMALL_CARD, TOP, Result, Runner
from tests.test_api import build_example
from tests.test_install import VERSION, files, make
from tests.test_packages import RIGHT, slow
from tests.vm.debian import locked, once, output

pytestmark = pytest.mark.builds("release")

PORTABLE = BUILD / "portable"
PROGRAMS = PORTABLE / "build-2.28"
SYSROOT = PORTABLE / "glibc-2.28/x86_64-conda-linux-gnu/sysroot"
TOOLS = Path(sys.executable).parent
DEMO = (PROGRAMS / "examples/demo", "96M")
CARD = {"SIM_VRAM": "64M", "GREENBOOST_VRAM": "32M", "LD_LIBRARY_PATH": PROGRAMS / "sim"}

# A container: $0 is its image, $1 is mounted as /opt/greenboost, and $2 and $3 where they are.
ENTER = """
mkdir -p root/opt/greenboost root/lib64 root/proc root/tmp
ln -sfT lib64 root/lib
mount -r --bind "$0/lib64" root/lib64
mount -r --bind "$1" root/opt/greenboost
mount -t proc proc root/proc
for name in /dev /sys "$2" "$3"; do mkdir -p "root$name"; mount --rbind "$name" "root$name"; done
shift 3
exec /usr/sbin/chroot root "$@"
"""
UNSHARE = ["/usr/bin/unshare", "--map-root-user", "--mount", "--pid", "--fork"]


@dataclass(frozen=True)
class Release:
    top: Path

    @property
    def wheel(self) -> Path:
        return self.top / f"greenboost-{VERSION}-py3-none-manylinux_2_28_x86_64.whl"

    @property
    def tarball(self) -> Path:
        return self.top / f"greenboost-{VERSION}-linux-x86_64.tar.gz"

    def unpack(self, directory: Path) -> Path:
        directory.mkdir(exist_ok=True)
        output("tar", "-xf", self.tarball, "-C", directory)
        return directory / self.tarball.name.removesuffix(".tar.gz")


def make_release(top: Path) -> Release:
    with locked(PORTABLE):
        for target in ("dist", "dist-programs"):
            make("-j2", f"DIST={top}", f"DIST_PYTHON={sys.executable}", target)
    return Release(top)


@pytest.fixture(scope="module")
def release(tmp_path_factory: pytest.TempPathFactory) -> Release:
    return make_release(tmp_path_factory.mktemp("dist"))


def contained(run: Runner, mounted: Path, *command: object, **env: object) -> Result:
    if subprocess.run([*UNSHARE, "--mount-proc", "true"], capture_output=True).returncode:
        pytest.skip("needs user namespaces")
    (run.home / "shared").mkdir(exist_ok=True)
    mounts = (SYSROOT, mounted, PORTABLE, run.home / "shared")
    env = CARD | {"GREENBOOST_LEDGER": "/tmp/ledger", "HOME": "/tmp"} | env
    return run(*UNSHARE, "sh", "-ec", ENTER, *mounts, *command, env=env, shim=False)


def test_nothing_needs_more_than_glibc_2_28(run: Runner, release: Release) -> None:
    release.unpack(run.home / "all")
    zipfile.ZipFile(release.wheel).extractall(run.home / "all")
    binaries = [
        path
        for path in (run.home / "all").rglob("*")
        if path.is_file() and not path.is_symlink() and path.read_bytes().startswith(b"\x7fELF")
    ]
    assert len(binaries) == 4 + 5
    own = {"libgreenboost.so.1", *(path.name for path in (SYSROOT / "lib64").iterdir())}
    for binary in binaries:
        headers = output("objdump", "-p", binary)
        assert set(re.findall(r"NEEDED +(\S+)", headers)) <= own
        assert set(re.findall(r"R(?:UN)?PATH +(\S+)", headers)) <= {"$ORIGIN"}
        versions = re.findall(r"GLIBC_(\S+)", headers)
        assert max(tuple(map(int, version.split("."))) for version in versions) <= (2, 28)
        assert bytes(TOP) not in binary.read_bytes()

    audit = output(TOOLS / "auditwheel", "show", release.wheel)
    assert int(re.search(r'platform\s+tag:\s+"manylinux_2_(\d+)_x86_64"', audit)[1]) <= 28


def test_the_tarball_works_where_it_is_unpacked(run: Runner, release: Release) -> None:
    with tarfile.open(release.tarball) as archive:
        assert {(entry.uid, entry.mode & 0o026) for entry in archive} == {(0, 0o004)}
    top = release.unpack(run.home / "my programs")
    link = run.home / "greenboost"
    link.symlink_to(top / "bin/greenboost")
    assert run(*DEMO, env=CARD, shim=False).status == 1
    assert RIGHT in run(link, "run", *DEMO, env=CARD, shim=False).ok().stdout
    plugin = top / "lib/greenboost/nbdkit-greenboost-plugin.so"
    assert "name=greenboost\n" in output("nbdkit", plugin, "--dump-plugin")

    top = top.rename(run.home / "moved")
    flags = output("pkg-config", "--cflags", "--libs", top / "lib/pkgconfig/greenboost.pc")
    program = build_example("buffer", run.home / "buffer", *flags.split())
    assert "4 MiB are in RAM" in run(program, shim=False).ok().stdout


def test_the_tarball_works_in_a_container_with_glibc_2_28(run: Runner, release: Release) -> None:
    mounted, tool = release.unpack(run.home) / "lib/greenboost", "/opt/greenboost/greenboost"
    assert "version 2.28" in contained(run, mounted, "/lib64/libc.so.6").ok().stdout
    assert contained(run, mounted, *DEMO).status == 1
    assert RIGHT in contained(run, mounted, tool, "run", *DEMO).ok().stdout
    assert "MiB" in contained(run, mounted, tool, "status").ok().stdout

    # Before glibc 2.34, dlsym is in a library of its own.
    lookup = (PROGRAMS / "tests/scenarios/lookup", "allocate_by", "resolved_resolver")
    stats = run.home / "shared/stats.json"
    settings = SMALL_CARD | {"SIM_VRAM": "256M"}
    contained(run, mounted, tool, "run", "--stats", stats, *lookup, **settings).ok()
    assert json.loads(stats.read_text())["peak_bytes"]["ram"] >= 32 * MIB


def test_the_tarball_installs_and_uninstalls(run: Runner, release: Release) -> None:
    top, root = release.unpack(run.home), run.home / "root"
    local, staged = root / "usr/local", {"env": {"DESTDIR": root}, "shim": False}
    # Arch has this link.
    for name in ("man", "share"):
        (local / name).mkdir(parents=True)
    (local / "share/man").symlink_to("../man")
    assert "no arguments" in run(top / "install.sh", "/opt", **staged).stderr
    assert "not installed" in run(top / "lib/greenboost/uninstall.sh", **staged).stderr
    assert files(root) == set()

    run(top / "install.sh", **staged).ok()
    with (local / "lib/greenboost/libgreenboost_cuda.so").open() as in_use:
        run(top / "install.sh", **staged).ok()
        assert os.fstat(in_use.fileno()).st_nlink == 0
    shipped = {name.replace("share/man/", "man/") for name in files(top) - {"install.sh"}}
    shutil.rmtree(top)
    assert files(local) == shipped
    assert RIGHT in run(local / "bin/greenboost", "run", *DEMO, env=CARD, shim=False).ok().stdout
    unit = local / "lib/systemd/system/greenboost-swap.service"
    assert '"/usr/local/bin/greenboost" swap on' in unit.read_text()

    dropin = root / "etc/systemd/system/ollama.service.d/greenboost.conf"
    dropin.parent.mkdir(parents=True)
    dropin.write_text("LD_PRELOAD=/usr/local/lib/greenboost/libgreenboost_cuda.so")
    refused = run(local / "lib/greenboost/uninstall.sh", **staged)
    assert (refused.status, files(local)) == (1, shipped)
    assert "greenboost disable ollama" in refused.stderr
    dropin.unlink()
    run(local / "lib/greenboost/uninstall.sh", **staged).ok()
    assert list(root.rglob("*greenboost*")) == []


def offline(run: Runner) -> dict[str, object]:
    """No tool may ask a registry, or use the caller's settings."""
    inherited = [name for name in os.environ if name.startswith(("UV_", "PIP_", "PIPX_", "XDG_"))]
    env: dict[str, object] = dict.fromkeys([*inherited, "VIRTUAL_ENV"])
    env |= {"UV_OFFLINE": 1, "UV_PYTHON": sys.executable, "PIP_NO_INDEX": 1}
    return env | CARD | {"PATH": f"{TOOLS}:/usr/bin:/bin"}


def test_uvx_runs_the_wheel(run: Runner, release: Release) -> None:
    uvx = [TOOLS / "uvx", "--from", release.wheel]
    settings = {"env": offline(run), "shim": False}
    assert RIGHT in run(*uvx, "greenboost", "run", *DEMO, **settings).ok().stdout

    # The program is the user's python, unless the user has put more into uvx's environment.
    which = ["greenboost", "run", "python", "-c", "import sys; print(sys.prefix)"]
    assert run(*uvx, *which, **settings).ok().stdout == f"{sys.prefix}\n"
    other = run.home / "other-1-py3-none-any.whl"
    with zipfile.ZipFile(other, "w") as wheel:
        wheel.writestr(
            "other-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: other\nVersion: 1"
        )
        wheel.writestr("other-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("other-1.dist-info/RECORD", "")
    assert run(*uvx, "--with", other, *which, **settings).ok().stdout.startswith(str(run.home))

    uv, venv = TOOLS / "uv", run.home / ".venv"
    run(uv, "venv", venv, **settings).ok()
    run(uv, "pip", "install", "--python", venv, release.wheel, **settings).ok()
    assert run(uv, "run", "--python", venv, *which, **settings).ok().stdout == f"{venv}\n"


@slow
def test_pipx_runs_the_wheel(run: Runner, release: Release) -> None:
    settings = {"env": offline(run), "shim": False}
    run(TOOLS / "pipx", "install", release.wheel, **settings).ok()
    installed = run.home / ".local/bin/greenboost"
    assert RIGHT in run(installed, "run", *DEMO, **settings).ok().stdout
    temporary = [TOOLS / "pipx", "run", "--spec", release.wheel, "greenboost"]
    assert RIGHT in run(*temporary, "run", *DEMO, **settings).ok().stdout


@slow
def test_the_wheel_works_with_the_oldest_python_on_glibc_2_28(
    run: Runner, release: Release
) -> None:
    prefix = PORTABLE / "python"
    with once(prefix, "python=3.10") as needed:
        if needed:
            output(sys.executable, TOP / "packaging/conda_install.py", prefix, "python=3.10", "pip")
    python = prefix / "bin/python"
    # venv and pip themselves run there, so it is pip that accepts the wheel's tag.
    contained(run, release.top, python, "-m", "venv", "/tmp/venv").ok()
    wheel = f"/opt/greenboost/{release.wheel.name}"
    contained(run, release.top, "/tmp/venv/bin/pip", "install", "--no-index", wheel).ok()
    code = "import greenboost as g, os; t = g.empty(9); s = g.stats()\n"
    code += "print(os.confstr('CS_GNU_LIBC_VERSION'), s.ram_bytes, s.preloaded)"
    command = ["/tmp/venv/bin/greenboost", "run", "/tmp/venv/bin/python", "-c", code]
    assert contained(run, release.top, *command).ok().stdout == f"glibc 2.28 {2 * MIB} True\n"


@slow
def test_the_source_archive_makes_the_same_release(release: Release, tmp_path: Path) -> None:
    """From nothing, as on a new machine: it installs its own tools."""
    source = release.top / f"greenboost-{VERSION}.tar.gz"
    with tarfile.open(source) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert set(output("git", "ls-files", cwd=TOP).splitlines()) <= names

    output("tar", "-xf", source, "-C", tmp_path)
    tree = tmp_path / f"greenboost-{VERSION}"
    output("make", "-sj2", "-C", tree, "BUILD=build", "dist")
    for made in release.top.iterdir():
        assert (tree / "build/dist" / made.name).read_bytes() == made.read_bytes(), made.name
