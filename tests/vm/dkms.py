"""`dkms add` and `dkms build`, in a tree of their own. Emulated, compiling would take minutes."""

import shutil
import tarfile
from pathlib import Path

from tests.harness import TOP
from tests.vm.debian import output
from tests.vm.guest import tools
from tests.vm.kernels import Kernel

VERSION = (TOP / "VERSION").read_text().strip()


def stage(root: Path) -> None:
    """Installs the source and the udev rule under `root`, as a package would."""
    output("make", "-sC", TOP, "install-dkms", f"DESTDIR={root}", "PREFIX=/usr")


def build(kernel: Kernel, tarball: Path) -> None:
    """Writes a tarball of what the two commands would have left under /."""
    work = kernel.modules.parent / "dkms"
    shutil.rmtree(work, ignore_errors=True)
    stage(work / "root")
    tree = work / "root/var/lib/dkms"
    tree.mkdir(parents=True)

    # dkms has no option for where its settings are, and the machine's own could make it sign
    # with the machine's key.
    script = (tools() / "usr/sbin/dkms").read_text().replace("/etc/dkms", str(work))
    (work / "dkms").write_text(script)
    (work / "framework.conf").write_text(
        f"dkms_tree={tree}\nsource_tree={work}/root/usr/src\ninstall_tree={work}/modules\n"
        f"sign_file={work}/none\n"
    )
    options = ["-k", kernel.version, "--kernelsourcedir", kernel.headers]
    kernel.tool("bash", work / "dkms", "build", f"greenboost/{VERSION}", *options)

    link = tree / "greenboost" / VERSION / "source"
    link.unlink()
    link.symlink_to(f"/usr/src/greenboost-{VERSION}")
    with tarfile.open(tarball, "w") as tar:
        tar.add(work / "root", ".")
