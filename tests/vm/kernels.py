"""The kernels that the module is tested on, kept under vm/ in the build directory.

    6.1, 6.12, 7.x  Debian's own builds
    debug           Debian's 6.12 source, built here with KASAN and lockdep

`python -m tests.vm.kernels NAME` gets one ready ahead of the tests.
"""

import functools
import lzma
import os
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.harness import BUILD, TOP
from tests.vm.debian import Archive, UnavailableError, host_release, locked, once, output

CACHE = BUILD / "vm"
HERE = Path(__file__).parent
JOBS = f"-j{os.cpu_count()}"

SUITES = {
    "6.1": "bookworm",
    "6.12": "bookworm-backports",
    "7.x": "trixie-backports",
    "debug": "bookworm-backports",
}

# What a guest loads to reach the host's files, unless it is built in.
BOOT_MODULES = ["virtio_pci", "9pnet_virtio", "9p", "overlay"]
# What some tests load. They depend on no other.
OTHER_MODULES = ["nbd"]

# What builds and checks a module, for a release other than this machine's.
TOOLCHAIN = ["base-files", "bash", "coreutils", "dash", "diffutils", "findutils", "gcc", "grep"]
TOOLCHAIN += ["kmod", "libc-bin", "make", "mawk", "perl", "sed", "xz-utils"]

# Bind-mounts the directories $1 and $2 at the same paths under $0, and runs the rest in there.
ENTER = """
for directory in /dev /proc "$1" "$2"; do
    mkdir -p "$0$directory" && mount --rbind "$directory" "$0$directory" || exit
done
shift 2
PATH=/usr/sbin:/usr/bin exec chroot "$0" "$@"
"""


@functools.cache
def archive(release: str) -> Archive:
    return Archive(release, CACHE)


@dataclass(frozen=True)
class Kernel:
    name: str

    @property
    def suite(self) -> str:
        return SUITES[self.name]

    @property
    def archive(self) -> Archive:
        return archive(self.suite.removesuffix("-backports"))

    @property
    def root(self) -> Path:
        """Has `image`, `headers`, and in boot-modules/ files to be loaded in order of name."""
        return CACHE / self.name / "kernel"

    @property
    def headers(self) -> Path:
        return (self.root / "headers").resolve()

    @property
    def version(self) -> str:
        """As `uname -r` gives it."""
        return (self.headers / "include/generated/utsrelease.h").read_text().split('"')[1]

    @property
    def modules(self) -> Path:
        """Has greenboost/greenboost.ko and peer/greenboost_peer.ko."""
        return CACHE / self.name / "modules"

    @property
    def toolchain(self) -> Path | None:
        """Debian's kbuild needs the compiler and the libc of its own release."""
        if self.name == "debug" or self.archive.release == host_release():
            return None
        return CACHE / self.name / "toolchain"

    def tool(self, *command: str | Path) -> str:
        """Runs a command with this kernel's toolchain."""
        if not self.toolchain:
            return output(*command)
        unshare = ["unshare", "--map-root-user", "--mount"]
        return output(*unshare, "sh", "-c", ENTER, self.toolchain, TOP, BUILD, *command)

    def make(self, directory: Path, *args: str) -> str:
        """Runs the project's Makefile for this kernel, with the products under `directory`."""
        settings = [f"BUILD={BUILD}", f"KDIR={self.headers}", f"KMOD_BUILD={directory}/greenboost"]
        return self.tool("make", JOBS, "-C", TOP, *settings, *args)


def packages(kernel: Kernel, kind: str) -> list[str]:
    """The packages behind linux-image-amd64 or linux-headers-amd64."""
    versioned = re.compile(r"linux-(base|binary|headers|image|kbuild|modules)-\d.*(?<!-unsigned)")
    found = [f"linux-{kind}-amd64"]
    for package in found:
        needs = kernel.archive.dependencies(kernel.suite, package)
        found += [name for name in needs if versioned.fullmatch(name) and name not in found]
    return found[1:]


def keep_boot_modules(root: Path) -> None:
    [tree] = root.glob("usr/lib/modules/*/kernel")
    files = {path.name.split(".")[0].replace("-", "_"): path for path in tree.rglob("*.ko*")}
    (root / "boot-modules").mkdir()
    kept: list[str] = []

    def contents(name: str) -> bytes:
        data = files[name].read_bytes()
        return lzma.decompress(data) if files[name].suffix == ".xz" else data

    def keep(name: str) -> None:
        if name in kept or name not in files:
            return
        data = contents(name)
        [needs] = re.findall(rb"\0depends=([^\0]*)", data)
        for other in needs.decode().replace("-", "_").split(","):
            keep(other)
        (root / "boot-modules" / f"{len(kept):02}-{name}.ko").write_bytes(data)
        kept.append(name)

    for name in BOOT_MODULES:
        keep(name)
    for name in OTHER_MODULES:
        (root / f"{name}.ko").write_bytes(contents(name))
    shutil.rmtree(tree)


def unpack_debians(kernel: Kernel) -> None:
    root = kernel.root
    names = sorted({*packages(kernel, "image"), *packages(kernel, "headers")})
    kernel.archive.unpack([f"{name}/{kernel.suite}" for name in names], root)
    keep_boot_modules(root)
    image = next(root.glob("boot/vmlinuz-*"), None) or next(root.glob("usr/lib/modules/*/vmlinuz*"))
    (root / "image").symlink_to(image)
    [headers] = root.glob("usr/src/linux-headers-*-amd64")
    (root / "headers").symlink_to(headers)
    makefile = headers / "Makefile"
    makefile.write_text(makefile.read_text().replace("/usr/src/", f"{root}/usr/src/"))
    # With this file, kbuild would need pahole to describe each module's types.
    (headers / "vmlinux").unlink(missing_ok=True)


def unpack_toolchain(kernel: Kernel, root: Path) -> None:
    try:
        output("unshare", "--map-root-user", "--mount", "true")
    except RuntimeError as error:
        reason = f"the toolchain of {kernel.suite} runs in a user namespace, which is not allowed"
        raise UnavailableError(reason) from error
    kbuild = [name for name in packages(kernel, "headers") if name.startswith("linux-kbuild")]
    kernel.archive.unpack(kernel.archive.closure(kernel.suite, TOOLCHAIN + kbuild), root)
    # No stable release has a sparse that can parse the newest kernels' headers.
    archive("testing").unpack(["sparse"], root)
    # The packages' scripts, which would do this, are not run.
    (root / "usr/bin/awk").symlink_to("mawk")


def unpack_source(kernel: Kernel, root: Path) -> Path:
    """Returns the tarball that the package holds."""
    [name] = kernel.archive.dependencies(kernel.suite, "linux-source")
    kernel.archive.unpack([f"{name}/{kernel.suite}"], root)
    return root / f"usr/src/{name}.tar.xz"


def build_debug(kernel: Kernel) -> None:
    root, config = kernel.root, HERE / "debug.config"
    tarball = unpack_source(kernel, root)
    output("tar", "-xf", tarball, cwd=root)
    source = root / tarball.name.removesuffix(".tar.xz")
    output("make", "tinyconfig", cwd=source)
    output("scripts/kconfig/merge_config.sh", ".config", config, cwd=source)
    have = (source / ".config").read_text().splitlines()
    essential = ["CONFIG_KASAN=y", "CONFIG_PROVE_LOCKING=y", "CONFIG_DEBUG_VM=y"]
    if lost := [line for line in essential if line not in have]:
        raise RuntimeError(f"{source.name} does not accept {lost}")
    output("make", "-s", JOBS, "bzImage", "modules", cwd=source)
    (root / "image").symlink_to(source / "arch/x86/boot/bzImage")
    (root / "headers").symlink_to(source)


def fetch(kernel: Kernel) -> None:
    debug = kernel.name == "debug"
    recipe = (
        (HERE / "debug.config").read_text() if debug else " ".join(BOOT_MODULES + OTHER_MODULES)
    )
    if kernel.toolchain:
        with once(kernel.toolchain, " ".join(TOOLCHAIN)) as needed:
            if needed:
                unpack_toolchain(kernel, kernel.toolchain)
    with once(kernel.root, f"{kernel.root}\n{recipe}") as needed:
        if needed:
            (build_debug if debug else unpack_debians)(kernel)


def checkpatch(kernel: Kernel) -> Path:
    """The kernel's own checkpatch.pl, which Debian ships only with the whole source."""
    directory = CACHE / kernel.name / "checkpatch"
    files = ["checkpatch.pl", "const_structs.checkpatch", "spelling.txt"]
    with once(directory, " ".join(files)) as needed:
        if needed:
            tarball = unpack_source(kernel, directory)
            members = [f"{tarball.name.removesuffix('.tar.xz')}/scripts/{name}" for name in files]
            output("tar", "-xf", tarball, "--strip-components=2", *members, cwd=directory)
            shutil.rmtree(directory / "usr")
    return directory / files[0]


@functools.cache
def ready(name: str) -> Kernel:
    """The kernel, with the modules built for it. Raises UnavailableError."""
    kernel = Kernel(name)
    fetch(kernel)
    with locked(kernel.modules):
        kernel.make(kernel.modules, "vm-modules")
    return kernel


if __name__ == "__main__":
    try:
        ready(sys.argv[1])
    except UnavailableError as error:
        print(f"No kernel {sys.argv[1]}: {error}", file=sys.stderr)
