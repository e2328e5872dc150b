"""A kernel running in QEMU, under software emulation, and commands run inside it.

A guest sees the host's /usr, and the build directory as /build, both read-only.
"""

import json
import re
import select
import shlex
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.harness import BUILD, EXIT_SKIP, OUTPUT_SHOWN, Result
from tests.vm.debian import UnavailableError, host_release, once
from tests.vm.kernels import CACHE, HERE, Kernel, archive

QEMU = "qemu-system-x86_64"
TOOLS = CACHE / "tools"
TOOL_PACKAGES = ["busybox-static", "dkms", "kmod", "libkmod2", "udev"]
TOOL_PACKAGES += ["libnl-3-200", "libnl-genl-3-200", "nbd-client"]
TIME_LIMIT = 300

SYSFS = "/sys/class/misc/greenboost"
VIDEO = 44
# Users who are not root, in the group video and outside it.
MEMBER = f"/usr/bin/setpriv --reuid 1000 --regid 1000 --groups {VIDEO}"
OUTSIDER = "/usr/bin/setpriv --reuid 1001 --regid 1001 --clear-groups"

CONSOLE = "console=ttyS0 loglevel=5 printk.time=1"
STRICT = "panic=-1 panic_on_warn=1 oops=panic sysctl.vm.panic_on_oom=1"
# Recording who allocated (U) in every cache would make booting take three times as long.
STRICT += " slub_debug=FZP;FZPU,kmalloc-* cryptomgr.notests"
# Under emulation on a busy host, the kernel's timing checks would fail for no fault of ours.
PATIENT = "no_timer_check tsc=reliable nosoftlockup rcupdate.rcu_cpu_stall_suppress=1"
TROUBLE = re.compile(
    r"BUG|WARNING|Oops|Call Trace|KASAN|UBSAN|DMA-API|Bad page|pagealloc:|oom-killer"
    r"|allocation failure|blocked for more than"
)
# While the kernel patches itself, one emulated CPU can run a breakpoint that another has removed.
STALE_CODE = "int3: 0000"


@dataclass(frozen=True)
class Machine:
    nodes: tuple[int, ...]  # MiB in each NUMA node
    arguments: str
    vram: int = 0  # MiB on a PCI device in slot 0x10, apart from the RAM


# Every DMA mapping is bounced, so a device sees the CPU's writes only if they were synced.
USUAL = Machine((512, 256), "page_poison=1 swiotlb=force")
# KASAN takes an eighth, and the kernel is larger.
USUAL_WITH_KASAN = Machine((640, 256), USUAL.arguments)


def tools() -> Path:
    """What a guest needs and the host's /usr may lack."""
    with once(TOOLS, " ".join(TOOL_PACKAGES)) as needed:
        if needed:
            archive(host_release()).unpack(TOOL_PACKAGES, TOOLS)
    return TOOLS


def inside(path: Path) -> str:
    """A path in the build directory, as the guest sees it."""
    return f"/build/{path.relative_to(BUILD)}"


def write_initramfs(kernel: Kernel, directory: Path) -> None:
    root = directory / "initramfs"
    busybox = tools() / "usr/bin/busybox"
    (root / "etc").mkdir(parents=True)
    (root / "etc/passwd").write_text("root:x:0:0::/tmp:/bin/sh\n")
    (root / "etc/group").write_text(f"root:x:0:\nvideo:x:{VIDEO}:\n")
    shutil.copy("/etc/os-release", root / "etc")
    shutil.copy(busybox, root)
    shutil.copy(HERE / "init", root)
    if (kernel.root / "boot-modules").exists():
        shutil.copytree(kernel.root / "boot-modules", root / "boot-modules")
    names = "".join(f"{path.relative_to(root)}\n" for path in sorted(root.rglob("*")))
    with open(directory / "initramfs.cpio", "wb") as file:
        pack = [busybox, "cpio", "-o", "-H", "newc"]
        subprocess.run(pack, cwd=root, input=names.encode(), stdout=file, check=True)


def qemu_command(kernel: Kernel, machine: Machine, directory: Path) -> list[str]:
    command = [QEMU, "-accel", "tcg", "-smp", "2", "-m", f"{sum(machine.nodes)}M"]
    command += ["-nodefaults", "-display", "none", "-no-reboot"]
    command += ["-serial", f"file:{directory}/console", "-serial", "stdio"]
    command += ["-kernel", f"{kernel.root}/image", "-initrd", f"{directory}/initramfs.cpio"]
    command += ["-append", f"{CONSOLE} {STRICT} {PATIENT} {machine.arguments}"]
    for node, size in enumerate(machine.nodes):
        command += ["-object", f"memory-backend-ram,id=ram{node},size={size}M"]
        command += ["-numa", f"node,memdev=ram{node}"]
    if machine.vram:
        command += ["-object", f"memory-backend-ram,id=vram,size={machine.vram}M"]
        command += ["-device", "ivshmem-plain,memdev=vram,addr=10"]
    for tag, path in {"usr": "/usr", "build": BUILD, "jobs": directory / "jobs"}.items():
        share = f"local,path={path},mount_tag={tag},security_model=none,multidevs=remap"
        command += ["-virtfs", share if tag == "jobs" else f"{share},readonly=on"]
    return command


class Guest:
    def __init__(self, kernel: Kernel, machine: Machine, directory: Path) -> None:
        if not shutil.which(QEMU):
            raise UnavailableError(f"needs {QEMU}")
        self.kernel = kernel
        self.directory = directory
        self.jobs = directory / "jobs"  # /jobs in the guest, and writable from both sides
        self.messages: list[str] = []  # what the module has logged
        self.jobs.mkdir()
        write_initramfs(kernel, directory)
        self.boot(machine)
        self.sh(f"insmod {inside(kernel.modules)}/peer/greenboost_peer.ko")

    def boot(self, machine: Machine) -> None:
        """Once more if QEMU itself crashed the kernel. Nothing of ours has run by then."""
        qemu = qemu_command(self.kernel, machine, self.directory)
        # The guest must not outlive a pytest that is killed.
        command = ["setpriv", "--pdeathsig", "KILL", *qemu]
        for last in (False, True):
            self.qemu = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            try:
                self.reply("booting")
                return
            except pytest.fail.Exception:
                if last or STALE_CODE not in (self.directory / "console").read_text(
                    errors="replace"
                ):
                    raise

    @property
    def alive(self) -> bool:
        return self.qemu.poll() is None

    def close(self) -> None:
        if self.alive:
            self.qemu.kill()
            self.qemu.communicate()

    def give_up(self, why: str) -> None:
        self.close()
        console = (self.directory / "console").read_text(errors="replace")
        pytest.fail(f"{why}\nThe console ends with:\n{console[-OUTPUT_SHOWN:]}", pytrace=False)

    def reply(self, doing: str) -> str:
        if not select.select([self.qemu.stdout], [], [], TIME_LIMIT)[0]:
            self.give_up(f"no end after {TIME_LIMIT} s: {doing}")
        line = self.qemu.stdout.readline()
        if not line:
            self.give_up(f"the guest died: {doing}")
        return line.decode()

    def attempt(self, script: str) -> Result:
        """Runs a script as root under `sh -e`. Trouble in the kernel's log fails the test."""
        (self.jobs / "stats.json").unlink(missing_ok=True)
        (self.jobs / "script").write_text(script)
        self.qemu.stdin.write(b"\n")
        self.qemu.stdin.flush()
        status = int(self.reply(script))

        stdout, stderr, log = (
            (self.jobs / name).read_text(errors="replace") for name in ("stdout", "stderr", "log")
        )
        if TROUBLE.search(log):
            self.give_up(f"{script}\nThe kernel logged:\n{log[:OUTPUT_SHOWN]}")
        self.messages += re.findall(r"\] greenboost: (?!loading out-of|module verif)(.*)", log)
        if status == EXIT_SKIP:
            pytest.skip(stderr.strip())
        stats = self.jobs / "stats.json"
        summary = json.loads(stats.read_text()) if stats.exists() else None
        return Result([script], status, stdout, stderr, summary)

    def sh(self, script: str) -> str:
        return self.attempt(script).ok().stdout

    def insmod(self, parameters: str = "") -> str:
        """The command that loads the module."""
        return f"/sbin/insmod {inside(self.kernel.modules)}/greenboost/greenboost.ko {parameters}"

    def load(self, parameters: str) -> None:
        """Loads the module, and gives the device the owner and mode that the udev rule would."""
        device = "/dev/greenboost"
        self.sh(f"{self.insmod(parameters)}; chgrp video {device}; chmod 660 {device}")
        self.messages.clear()

    def counters(self) -> dict[str, int]:
        names = ["size", "used", "peak", "pinned", "buffers"]
        values = self.sh(f"cd {SYSFS}; cat {' '.join(names)}").split()
        return dict(zip(names, map(int, values), strict=True))

    def case(self, program: str, *args: object, user: str = "") -> str:
        """Runs a case of one of the programs in this directory, which must pass."""
        return self.sh(f"{user} /build/tests/vm/{program} {shlex.join(map(str, args))}")

    def under_shim(
        self, program: str, *args: object, env: Mapping[str, object], user: str = MEMBER
    ) -> Result:
        """Runs a program such as "scenarios/spill" by `greenboost run`, on the simulator."""
        settings = {"LD_LIBRARY_PATH": "/build/sim", "GREENBOOST_STATS": "/tmp/stats.json", **env}
        variables = shlex.join(f"{name}={value}" for name, value in settings.items())
        command = f"/build/greenboost run -- /build/tests/{program} {shlex.join(map(str, args))}"
        collect = "[ ! -e stats.json ] || { cat stats.json >/jobs/stats.json; rm stats.json; }"
        return self.attempt(f"trap '{collect}' EXIT; env {variables} {user} {command}")
