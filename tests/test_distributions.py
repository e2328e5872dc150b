"""make arch and make rpm, with Debian's builds of their tools.

The packages go into a throwaway root, as in test_packages.py. It has Debian's programs and not the
distribution's own, so dependencies are read from the packages and not resolved.
"""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.harness import BUILD, TOP
from tests.test_install import VERSION, files, make
from tests.test_packages import DEMO_ENV, MODULE, RIGHT, Root, root, slow
from tests.vm import kernels
from tests.vm.debian import output

__all__ = ["root"]
pytestmark = slow

# Those of Arch's and Fedora's flags that could break the build, or the hooks.
CFLAGS = "-O2 -g -flto=auto -fno-plt -fexceptions -Wp,-D_FORTIFY_SOURCE=3 -Werror=format-security"
CFLAGS += " -fstack-protector-strong -fstack-clash-protection -fcf-protection"
LDFLAGS = "-Wl,-O1,--sort-common,--as-needed,-z,relro,-z,now -flto=auto"


@dataclass(frozen=True)
class Manager:
    """Shell commands, for the packages in /tmp."""

    install: str
    remove: str
    list_files: str
    list_needs: str
    builds_the_module: bool


PACMAN = Manager(
    "pacman --noconfirm -Udd /tmp/greenboost-*.pkg.tar.*",
    "pacman --noconfirm -Rdd greenboost greenboost-dkms",
    "pacman -Qlq",
    "pacman -Qi",
    # The hooks that do it come with Arch's dkms.
    builds_the_module=False,
)
RPM = Manager(
    "rpm --force-debian --nodeps --replacepkgs -U /tmp/greenboost-*.rpm",
    "rpm --force-debian --nodeps -e greenboost greenboost-dkms",
    "rpm -ql",
    "rpm -qR",
    builds_the_module=True,
)


def build_for_arch(build: Path) -> list[Path]:
    config = build / "makepkg.conf"
    config.write_text(f". /etc/makepkg.conf\nCFLAGS='{CFLAGS}'\nLDFLAGS='{LDFLAGS}'\n")
    # makepkg refuses root, and this user is the only owner that the namespace has.
    user = ["unshare", "--map-user=1000", "--map-group=1000", "env", "FAKEROOTDONTTRYCHOWN=1"]
    flags = f"MAKEPKG_FLAGS=--nodeps --config {config}"
    output(*user, "make", "-sC", TOP, f"BUILD={build}", flags, "arch")
    packages = sorted(build.glob("arch/*.pkg.tar.*"))
    names = [f"greenboost-{VERSION}-1-x86_64", f"greenboost-dkms-{VERSION}-1-any"]
    assert [package.name.partition(".pkg")[0] for package in packages] == names
    return packages


def build_for_fedora(build: Path) -> list[Path]:
    flags = f"RPMBUILD_FLAGS=--nodeps -D 'optflags {CFLAGS}' -D 'build_ldflags {LDFLAGS}'"
    make(f"BUILD={build}", flags, "rpm")
    packages = sorted(build.glob("rpm/*.rpm"))
    names = [f"greenboost-{VERSION}-1.x86_64.rpm", f"greenboost-dkms-{VERSION}-1.noarch.rpm"]
    assert [package.name for package in packages] == names
    return packages


def check_contents(root: Root, manager: Manager, staged: Path) -> None:
    """Each package has what make would install, and no file is in both."""

    def listed(package: str) -> set[str]:
        names = root.sh(
            f"for name in $({manager.list_files} {package}); do "
            '[ -d "$name" ] || echo "$name"; done'
        ).split()
        extras = ("/usr/share/licenses/", "/usr/lib/.build-id/")
        return {
            name[1:].removesuffix(".gz").replace("lib64/", "lib/")
            for name in names
            if not name.startswith(extras)
        }

    for target in ("install", "install-dkms"):
        make(
            f"DESTDIR={staged / target}",
            "PREFIX=/usr",
            "LIBDIR=/usr/lib/greenboost",
            "PKGCONFIGDIR=/usr/lib/pkgconfig",
            target,
        )
    module = files(staged / "install-dkms")
    assert listed("greenboost-dkms") == module
    assert listed("greenboost") == files(staged / "install") - module | {
        "usr/lib/greenboost/turn-off"
    }
    assert "libc" in root.sh(f"{manager.list_needs} greenboost")
    needs = root.sh(f"{manager.list_needs} greenboost-dkms").split()
    assert "dkms" in needs


@pytest.mark.parametrize(
    ("build_packages", "manager"),
    [(build_for_arch, PACMAN), (build_for_fedora, RPM)],
    ids=["arch", "rpm"],
)
def test_the_packages(
    root: Root, tmp_path: Path, build_packages: Callable[[Path], list[Path]], manager: Manager
) -> None:
    make(BUILD / "examples/demo")
    for source in (*build_packages(tmp_path), BUILD / "examples/demo", BUILD / "sim/libcuda.so.1"):
        shutil.copy(source, root.path / "root/tmp")
    kernel = kernels.Kernel("6.1")
    kernels.fetch(kernel)
    tree = f"/lib/modules/{kernel.version}"
    root.sh(f"mkdir {tree}; touch {tree}/modules.dep; ln -s {kernel.headers} {tree}/build")
    # dkms builds for the running kernel, which is not the one whose headers are here.
    root.sh(
        "mv /usr/bin/uname /tmp/uname; cat >/usr/bin/uname <<'END'; chmod +x /usr/bin/uname\n"
        f'#!/bin/sh\nif [ "$1" = -r ]; then echo {kernel.version}; else /tmp/uname "$@"; fi\nEND'
    )

    root.sh(manager.install)
    check_contents(root, manager, tmp_path / "staged")
    assert RIGHT in root.sh(
        f"env LD_LIBRARY_PATH=/tmp {' '.join(DEMO_ENV)} greenboost run -- /tmp/demo 96M"
    )

    # Swap starts disabled, an upgrade leaves it as it is, and removal disables it again.
    enabled = "find /etc/systemd -name 'greenboost*'"
    assert root.sh(enabled) == ""
    root.sh(f"systemctl --root=/ enable greenboost-swap; {manager.install}")
    assert "sleep.target.requires" in root.sh(enabled)

    if not manager.builds_the_module:
        root.sh(f"dkms install {MODULE}")
    assert root.sh(f"modinfo -F version {tree}/updates/dkms/greenboost.ko*") == f"{VERSION}\n"
    if not manager.builds_the_module:
        root.sh(f"dkms remove {MODULE} --all")

    root.sh(manager.remove)
    assert root.sh(f"find {tree} -name 'greenboost*'") == ""
    assert list((root.path / "upper").rglob("*greenboost*")) == []
