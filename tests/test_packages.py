"""A new user's way in: a clone, make install or the Debian packages, and the demo.

The packages go into a throwaway root. `make test-packages` adds the slow tests.
"""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.harness import TOP, Runner
from tests.vm import kernels
from tests.vm.debian import UnavailableError, host_release, output
from tests.vm.dkms import VERSION
from tests.vm.guest import tools

SLOW = os.environ.get("TEST_SLOW") == "1"
slow = pytest.mark.skipif(not SLOW, reason="slow: `make test-packages` runs it")
RIGHT = "Filled 96.0 MiB and read it back: every byte is right."
DEMO_ENV = ["SIM_VRAM=64M", "GREENBOOST_VRAM=32M"]
MODULE = f"greenboost/{VERSION}"

# The machine's own files show through, and every change lands in $0. /run is empty, so no script
# finds a systemd to talk to, and no module can be loaded from a user namespace.
ENTER = """
cd "$0"
mkdir -p root modules upper/var/lib/dkms
mount --bind root root
for name in etc usr var; do
    mkdir -p upper/$name work/$name root/$name
    layers=lowerdir=/$name,upperdir=upper/$name,workdir=work/$name
    [ $name = var ] || layers=lowerdir=$1/$name:${layers#*=}
    mount -t overlay -o userxattr,$layers overlay root/$name
done
for name in boot dev opt proc run tmp usr/lib/modules "$2"; do mkdir -p "root/$name"; done
for name in bin lib lib64 sbin; do ln -sfT usr/$name root/$name; done
for name in /dev /proc "$2"; do mount --rbind "$name" "root$name"; done
mount --bind modules root/usr/lib/modules
exec env -i PATH=/usr/sbin:/usr/bin GREENBOOST_LEDGER=/tmp/ledger chroot root sh -ec "$3"
"""


@dataclass(frozen=True)
class Root:
    """A throwaway copy of this machine, with dkms's files and no kernel."""

    path: Path

    def sh(self, script: str) -> str:
        unshare = ["unshare", "--map-root-user", "--mount"]
        return output(*unshare, "sh", "-ec", ENTER, self.path, tools(), kernels.CACHE, script)

    def install(self, built: "Built") -> None:
        for source in (*built.debs, built.demo / "demo", built.demo / "libcuda.so.1"):
            shutil.copy(source, self.path / "root/tmp")
        self.sh("dpkg --no-triggers --ignore-depends=dkms -i /tmp/*.deb")


@pytest.fixture
def root(tmp_path: Path) -> Root:
    root = Root(tmp_path / "root")
    root.path.mkdir()
    try:
        root.sh("touch /var/lib/dpkg/status")
    except (RuntimeError, UnavailableError) as error:
        pytest.skip(f"needs root, Debian and overlayfs in a namespace: {str(error)[-200:]}")
    return root


@dataclass(frozen=True)
class Built:
    """What is left of a clone that has been built, installed and packaged, and then deleted."""

    top: Path

    @property
    def demo(self) -> Path:
        return self.top / "demo"

    @property
    def debs(self) -> list[Path]:
        return sorted(self.top.glob("deb/*.deb"))


def clone_of_the_tree(top: Path) -> Path:
    """With what has not been committed yet."""
    git = ["git", f"--git-dir={top}/origin", f"--work-tree={TOP}"]
    git += ["-c", "user.name=Test", "-c", "user.email=test@localhost"]
    output("git", "init", "-q", "--bare", top / "origin")
    output(*git, "add", ".", cwd=TOP)
    output(*git, "commit", "-qm", "Sources", "--no-gpg-sign", cwd=TOP)
    output("git", "clone", "-q", f"file://{top}/origin", top / "clone")
    return top / "clone"


@pytest.fixture(scope="module")
def built(tmp_path_factory: pytest.TempPathFactory) -> Built:
    if not shutil.which("git"):
        pytest.skip("needs git")
    built = Built(tmp_path_factory.mktemp("packages"))
    clone = clone_of_the_tree(built.top)
    make = ["env", "-u", "BUILD", "make", "-s", "-C", clone]
    # Ubuntu's packages are built with -flto, and the partitions make a small build fail as theirs.
    quick = [] if SLOW else ["CFLAGS=-O0 -flto -flto-partition=max"]
    assert "every byte is right" in output(*make, *quick, "demo")
    output(*make, f"PREFIX={built.top}/prefix", "install")
    built.demo.mkdir()
    for name in ("examples/demo", "sim/libcuda.so.1"):
        shutil.copy(clone / "build" / name, built.demo)

    if shutil.which("dh_dkms"):
        output(*make, "deb", *([] if SLOW else [f"DEB_OBJECTS={clone}/build"]))
        (clone / "build/deb").rename(built.top / "deb")
    assert output("git", "status", "--short", cwd=clone) == ""
    shutil.rmtree(clone)
    return built


def check_make_install(run: Runner, built: Built) -> None:
    env = dict(setting.split("=") for setting in DEMO_ENV) | {"LD_LIBRARY_PATH": built.demo}
    args = (built.demo / "demo", "96M")
    assert run(*args, env=env, shim=False).status == 1
    result = run(built.top / "prefix/bin/greenboost", "run", *args, env=env, shim=False).ok()
    assert RIGHT in result.stdout


def check_packages(root: Root, built: Built) -> None:
    names = [f"greenboost-dkms_{VERSION}_all.deb", f"greenboost_{VERSION}_amd64.deb"]
    assert [deb.name for deb in built.debs] == names
    root.install(built)
    assert root.sh("greenboost --version") == f"greenboost {VERSION}\n"
    assert root.sh("dkms status greenboost") == f"{MODULE}: added\n"
    demo = f"env LD_LIBRARY_PATH=/tmp {' '.join(DEMO_ENV)}"
    assert RIGHT in root.sh(f"{demo} greenboost run -- /tmp/demo 96M")

    # All that a container is given.
    assert RIGHT in root.sh(
        "mount -r --bind /usr/lib/greenboost /opt; mount -t tmpfs hidden /usr/lib/greenboost\n"
        f"{demo} unshare --pid --fork --mount-proc /opt/greenboost run -- /tmp/demo 96M"
    )

    assert "-rpath,/usr/lib/greenboost" in root.sh("pkg-config --libs greenboost")
    root.sh(
        "cd /usr/share; ls man/man1/greenboost-run.1.gz zsh/vendor-completions/_greenboost\n"
        "cd /lib/udev/rules.d; ls 60-greenboost.rules 60-greenboost-swap.rules"
    )

    # Swap starts disabled, and removal disables it again.
    enabled = "find /etc/systemd -name 'greenboost*'"
    assert root.sh(enabled) == ""
    if shutil.which("systemctl"):
        root.sh("systemctl --root=/ enable greenboost-swap")
        assert "sleep.target.requires" in root.sh(enabled)
    root.sh("dpkg --no-triggers --remove greenboost greenboost-dkms")
    assert root.sh(enabled) == ""
    root.sh("dpkg --no-triggers --purge greenboost greenboost-dkms")
    left = list((root.path / "upper").rglob("*greenboost*"))
    assert left == []


# One test, because each of pytest's workers would make a clone of its own.
@pytest.mark.builds("release")
def test_from_a_git_url(run: Runner, built: Built, request: pytest.FixtureRequest) -> None:
    check_make_install(run, built)
    if not built.debs:
        pytest.skip("the packages need debhelper and dh-dkms")
    check_packages(request.getfixturevalue("root"), built)


@slow
def test_lintian(built: Built) -> None:
    [changes] = built.top.glob("deb/*.changes")
    assert output("lintian", "--allow-root", "--no-cfg", "--no-override", changes) == ""


@slow
def test_apt_can_meet_the_dependencies(built: Built) -> None:
    needed = kernels.archive(host_release()).closure(host_release(), list(map(str, built.debs)))
    assert {"greenboost", "dkms", "gcc"} <= {name.partition("=")[0] for name in needed}


@slow
def test_the_dkms_package_builds_the_module(built: Built, root: Root) -> None:
    kernel = kernels.Kernel("6.1")
    kernels.fetch(kernel)
    tree = f"/lib/modules/{kernel.version}"
    root.sh(f"mkdir {tree}; touch {tree}/modules.dep; ln -s {kernel.headers} {tree}/build")
    root.install(built)
    assert root.sh(f"modinfo -F version {tree}/updates/dkms/greenboost.ko*") == f"{VERSION}\n"
    root.sh("dpkg --no-triggers --remove greenboost-dkms")
    assert root.sh(f"find {tree} /var/lib/dkms -name 'greenboost*'") == ""
