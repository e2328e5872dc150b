"""greenboost swap with real swapon, in QEMU. The simulator's VRAM is a PCI device's memory."""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager

import pytest

from tests.harness import MIB, Result
from tests.vm import kernels
from tests.vm.debian import UnavailableError
from tests.vm.guest import MEMBER, Guest, Machine, inside

# So little RAM gives the kernel a small reserve, where a server that can deadlock soon does.
# It is less than nbdkit's unused buffers, hence the overcommit.
ARGUMENTS = "slub_debug=- init_on_alloc=0 sysctl.vm.overcommit_memory=1"
# Compaction may move a locked page, and a touch meanwhile would count as the server's page fault.
ARGUMENTS += " sysctl.vm.compact_unevictable_allowed=0"
MACHINE = Machine((224,), ARGUMENTS, vram=256)
VRAM_FILE = "/sys/bus/pci/devices/0000:00:10.0/resource2"
SIMULATOR = f"export LD_LIBRARY_PATH=/build/sim SIM_VRAM=256M SIM_VRAM_FILE={VRAM_FILE}"
SUPPLIES = "/sys/class/power_supply"
SERVER = "/proc/$(pidof nbdkit)"


class Laptop:
    def __init__(self, guest: Guest) -> None:
        self.guest = guest

    def greenboost(self, args: str, prefix: str = "") -> Result:
        return self.guest.attempt(f"{SIMULATOR}; {prefix} /build/greenboost {args}")

    def swap(self, args: str) -> str:
        return self.greenboost(f"swap {args}").ok().stderr

    def refused(self, args: str, prefix: str = "") -> str:
        result = self.greenboost(f"swap {args}", prefix)
        assert result.status == 1
        return result.stderr

    def status(self) -> str:
        return self.greenboost("swap status", MEMBER).ok().stdout

    def areas(self) -> dict[str, tuple[int, int, int]]:
        """By the kernel's account: each device's MiB, MiB in use, and priority."""
        rows = [line.split() for line in self.guest.sh("cat /proc/swaps").splitlines()[1:]]
        return {
            row[0]: (round(int(row[2]) / 1024), int(row[3]) // 1024, int(row[4])) for row in rows
        }

    def size(self) -> int:
        return sum(size for size, _used, _priority in self.areas().values())

    def is_clean(self) -> bool:
        script = "cat /sys/block/nbd*/pid 2>/dev/null || :; grep -s libcuda /proc/[0-9]*/maps || :"
        return not self.areas() and not self.guest.sh(script)

    @contextmanager
    def program(self, mib: int, busy: bool) -> Iterator[None]:
        """It checks all of its pages at the end."""
        self.guest.sh(
            "rm -f ready stop status\n"
            f"(/build/tests/vm/swapper holds {mib} {busy:d} && :; echo $? >status) >said 2>&1 &\n"
            "until [ -e ready ] || [ -e status ]; do sleep 0.2; done"
        )
        yield
        ending = "touch stop; until [ -s status ]; do sleep 0.2; done; cat said status"
        assert self.guest.sh(ending) == "0\n"


@pytest.fixture(scope="module")
def booted(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Laptop]:
    try:
        kernel = kernels.ready("6.12")
        guest = Guest(kernel, MACHINE, tmp_path_factory.mktemp("laptop"))
    except UnavailableError as error:
        pytest.skip(str(error))
    with closing(guest):
        guest.sh(f"insmod {inside(kernel.root)}/nbd.ko nbds_max=2")
        # Makes the kernel gather entropy, for which each mkswap would wait 3 s.
        guest.sh("head -c 1 /dev/random")
        yield Laptop(guest)


@pytest.fixture
def laptop(booted: Laptop) -> Iterator[Laptop]:
    assert booted.guest.alive, "an earlier test ended the guest"
    yield booted
    booted.guest.sh("touch stop")
    booted.swap("off")
    assert booted.is_clean()


def test_a_working_set_larger_than_ram(laptop: Laptop) -> None:
    warning, done = laptop.swap("on --size 192M").splitlines()
    assert "vm.min_free_kbytes" in warning
    assert done == "greenboost: 192.0 MiB of GPU 0's VRAM is swap"
    assert [(size, priority) for size, _, priority in laptop.areas().values()] == [(48, 1000)] * 4
    guest = laptop.guest
    assert guest.sh(f"cat {SERVER}/oom_score_adj") == "-1000\n"
    memory = f"grep -E '^Vm(Size|RSS|Swap)' {SERVER}/status; cut -d' ' -f10,12 {SERVER}/stat"
    before = guest.sh(memory)
    ram = int(guest.sh("grep MemTotal /proc/meminfo").split()[1]) * 1024

    with laptop.program(ram // MIB + 8, busy=False):
        guest.sh("killall -TERM nbdkit")
        for action in ("off", "release", "event sleep"):
            assert "swap stays on" in laptop.refused(action)
        assert laptop.size() == 192
        assert re.search(r"/dev/nbd3 +48.0 MiB, [1-9][\d.]* MiB used", laptop.status())
    # It has not grown, been swapped, or had a page fault.
    assert guest.sh(memory) == before


def test_release_and_off_under_load_lose_no_page(laptop: Laptop) -> None:
    laptop.swap("on --size 64M --priority 7")
    with laptop.program(8, busy=True):
        assert "32.0 MiB of GPU 0's VRAM is no longer swap" in laptop.swap("release 20M")
        assert laptop.size() == 32
        assert "other options" in laptop.refused("on --size 128M")
        laptop.swap("on --size 64M --priority 7")
        assert [priority for _, _, priority in laptop.areas().values()] == [7] * 4
        for _ in range(2):
            laptop.swap("off")
            assert laptop.is_clean()
            laptop.swap("on --size 64M")


def test_pauses_never_override_the_user(laptop: Laptop) -> None:
    guest = laptop.guest
    guest.sh(
        f"mount -t tmpfs none {SUPPLIES}; cd {SUPPLIES}; mkdir AC BAT0\n"
        "echo Mains >AC/type; echo 0 >AC/online; echo Battery >BAT0/type"
    )
    assert "stays off until there is mains power" in laptop.swap("on --size 64M --mains-only")
    guest.sh(f"echo 1 >{SUPPLIES}/AC/online")
    laptop.swap("event power")
    laptop.swap("release 16M")

    laptop.swap("event sleep")
    laptop.swap("event power")
    assert laptop.is_clean()
    assert "until the machine wakes" in laptop.status()
    laptop.swap("event wake")
    assert laptop.size() == 48
    assert "64.0 MiB" in laptop.swap("on --size 64M --mains-only")

    guest.sh(f"echo 0 >{SUPPLIES}/AC/online")
    laptop.swap("event power")
    assert laptop.is_clean()
    laptop.swap("off")
    guest.sh(f"umount {SUPPLIES}")
    laptop.swap("event wake")
    assert laptop.status() == "Swap in VRAM is off.\n"


def test_a_gpu_job_gets_the_vram_and_other_devices_are_left_alone(laptop: Laptop) -> None:
    guest = laptop.guest
    guest.sh(
        "nbdkit -U other.socket -P other.pid memory 8M; nbd-client -unix other.socket /dev/nbd0\n"
        "echo precious >/dev/nbd0; sync"
    )
    laptop.swap("on --size 32M")
    assert "/dev/nbd0" not in laptop.areas()
    assert "only root" in laptop.refused("release", MEMBER)
    assert "sudo greenboost swap release" in laptop.greenboost("run true", MEMBER).ok().stderr
    assert laptop.greenboost("run true", "CUDA_VISIBLE_DEVICES=1").ok().stderr == ""
    assert laptop.size() == 32
    assert "no longer swap" in laptop.greenboost("run true").ok().stderr
    assert not laptop.areas()
    assert guest.sh("head -n 1 /dev/nbd0") == "precious\n"
    guest.sh("nbd-client -d /dev/nbd0; kill $(cat other.pid)")


def test_a_failure_leaves_nothing_behind(laptop: Laptop) -> None:
    assert "there is no GPU 3" in laptop.refused("on --gpu 3")
    laptop.guest.sh("mkdir -p broken; ln -sf /usr/bin/false broken/mkswap")
    assert "cannot format /dev/nbd" in laptop.refused("on --size 8M", "PATH=/tmp/broken:$PATH")
    laptop.swap("event wake")
    assert laptop.is_clean()
