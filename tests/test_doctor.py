"""greenboost doctor and pool, on a made-up machine; and doctor on the real one."""

import errno
import json
import os
import pty
import re
import subprocess
from pathlib import Path

import pytest

from tests.harness import MIB, ON_GPU, TOP, Runner
from tests.rooted import put, rooted

# As in sysfs, a card's directory is inside that of its slot.
SLOT = "sys/devices/slot"
CARD = f"{SLOT}/card"
POOL = "sys/class/misc/greenboost"
PARAMS = "proc/driver/nvidia/params"
SUSPEND_UNIT = "etc/systemd/system/systemd-suspend.service.wants/nvidia-suspend.service"
SECURE_BOOT = "sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
LOADED = {f"{POOL}/size": 64 * MIB, f"{POOL}/used": 0}


def link(where: str, which: str, rate: object, width: int) -> dict[str, object]:
    speed = f"{rate} GT/s PCIe"
    return {f"{where}/{which}_link_speed": speed, f"{where}/{which}_link_width": width}


def bar1(size: int) -> dict[str, object]:
    return {f"{CARD}/resource": f"0x0 0x1 0x0\n{size:#x} {2 * size - 1:#x} 0x0"}


HEALTHY = {
    "proc/meminfo": "MemTotal: 33554432 kB\nMemAvailable: 25165824 kB",
    "proc/self/cgroup": "0::/a/b",
    "sys/module/nvidia/version": "580.1",
    f"{CARD}/vendor": "0x10de",
    f"{CARD}/class": "0x030000",
    PARAMS: "Other: 5\nPreserveVideoMemoryAllocations: 1",
    SUSPEND_UNIT: "",
    **link(CARD, "current", 16.0, 16),
    **link(CARD, "max", 16.0, 16),
    **link(SLOT, "max", 32.0, 16),
    **bar1(256 * MIB),
}

pytestmark = pytest.mark.builds("release")
made_up = pytest.mark.sim_only


@pytest.fixture
def root(run: Runner) -> Path:
    root = run.home / "root"
    put(root, HEALTHY)
    (root / "sys/bus/pci/devices").mkdir(parents=True)
    (root / "sys/bus/pci/devices/ffff:00:00.0").symlink_to(root / CARD)
    (root / CARD / "driver").symlink_to("../nvidia")
    return root


def doctor(run: Runner, **env: object) -> list[dict]:
    result = rooted(run, "doctor", "--json", **{"GREENBOOST_RAM_SPEED": 40} | env)
    report = json.loads(result.stdout)
    failed = any(check["status"] == "failure" for check in report["checks"])
    assert (result.status, report["ok"]) == (failed, not failed)
    for check in report["checks"]:
        assert check["fix"] or check["status"] in ("ok", "note"), check
    return report["checks"]


def find(checks: list[dict], name: str) -> dict:
    return next(check for check in checks if check["check"] == name)


@made_up
def test_a_healthy_machine(run: Runner, root: Path) -> None:
    checks = doctor(run)
    assert [check["check"] for check in checks if check["status"] != "ok"] == [
        "module",
        "ram-speed",
    ]
    assert find(checks, "driver")["text"] == "580.1, for CUDA 13.0"
    assert find(checks, "gpu")["figures"]["total_bytes"] == 256 * MIB
    assert find(checks, "link-speed")["figures"]["bytes_per_second"] == pytest.approx(25e9, 0.01)
    pcie = {"generation": 4, "width": 16, "max_generation": 4, "max_width": 16}
    assert find(checks, "pcie")["figures"] == pcie
    assert {"backend-driver", "backend-memfd", "bar1", "iommu"} < {c["check"] for c in checks}
    assert find(checks, "backend-anon")["status"] == "ok"
    assert not (run.home / ".cache").exists()


SLOW = link(CARD, "current", 8.0, 16)
GEN6 = link(CARD, "current", 64.0, 16) | link(CARD, "max", 64.0, 16)
NO_MEMFD = {"TEST_MEMFD": 801}
CASES = [
    (link(CARD, "current", 16.0, 4), {}, "pcie warning", "nearest the processor"),
    (SLOW, {}, "pcie warning", "PCIe 3 x16 under load"),
    (SLOW | link(SLOT, "max", 8.0, 16), {}, "pcie note", "slot's limit"),
    (link(CARD, "current", "Unknown", 63), {}, "pcie note", "does not describe"),
    (GEN6, {}, "link-speed warning", "25.0 GB/s from RAM, on a link that can carry 126.1"),
    (bar1(16 * MIB), {}, "bar1 note", "Resizable BAR"),
    ({f"{CARD}/iommu_group/type": "DMA-FQ"}, {}, "iommu note", "iommu=pt"),
    ({"sys/fs/cgroup/a/memory.max": 8 << 30}, {}, "cgroup warning", "8.0 GiB"),
    ({"sys/fs/cgroup/a/b/memory.max": "max"}, {}, "cgroup ok", "no limit"),
    ({"proc/meminfo": "MemTotal: 8000000 kB\nMemAvailable: 9 kB"}, {}, "ram warning", "Close"),
    ({SECURE_BOOT: "\6\0\0\0\1"}, {}, "secure-boot note", "mokutil --import"),
    ({SECURE_BOOT: "\6\0\0\0\0"}, {}, "secure-boot ok", "off"),
    ({PARAMS: "PreserveVideoMemoryAllocations: 0"}, {}, "suspend warning", "NVreg_Preserve"),
    ({PARAMS: "PreserveVideoMemoryAllocations: 2"}, {}, "suspend warning", "NVreg_Preserve"),
    (
        {PARAMS: "PreserveVideoMemoryAllocations: 2\nUseKernelSuspendNotifiers: 1"},
        {},
        "suspend ok",
        "preserve",
    ),
    (LOADED, {"TEST_POOL_ERROR": errno.EACCES}, "module warning", "usermod -aG video"),
    (LOADED, {"TEST_POOL_ERROR": errno.EPROTO}, "module warning", "another version"),
    (LOADED, {}, "module warning", "--device /dev/greenboost"),
    (LOADED | {f"{POOL}/size": 0}, {"TEST_POOL_ERROR": 0}, "module warning", "greenboost pool"),
    (LOADED, {"TEST_POOL_ERROR": 0}, "module ok", "64.0 MiB"),
    ({}, {"GREENBOOST_BACKEND": "pool"}, "module failure", "modprobe"),
    ({}, {"GREENBOOST_DISK": "/nonexistent"}, "options failure", "/nonexistent"),
    ({}, {"GREENBOOST_LEDGER": "/nonexistent/l"}, "options warning", "directory of the ledger"),
    ({"etc/greenboost.conf": 'v"\x1bé = 1'}, {}, "options failure", ':1: unknown option "v"???"'),
    ({}, {"SIM_DRIVER_VERSION": 12020}, "driver warning", "550"),
    ({}, {"SIM_DRIVER_VERSION": 11080}, "driver failure", "too old"),
    ({}, {"TEST_INIT": "absent"}, "driver failure", "libcuda.so.1 cannot be loaded"),
    ({}, {"TEST_INIT": 803}, "driver failure", "Reboot"),
    ({}, {"TEST_INIT": 999}, "driver failure", "nvidia_uvm"),
    ({}, {"TEST_INIT": "crash"}, "driver failure", "crashed"),
    ({}, {"TEST_INIT": "hang", "TEST_PATIENCE_MS": 100}, "driver failure", "not answered"),
    ({}, {"SIM_GPUS": 0, "CUDA_VISIBLE_DEVICES": ""}, "driver failure", "Unset"),
    ({f"{CARD}/vendor": "0x8086"}, {"SIM_GPUS": 0}, "driver failure", "no NVIDIA GPU in"),
    ({f"{CARD}/class": "0x040300"}, {"TEST_INIT": "absent"}, "driver failure", "no NVIDIA GPU in"),
    ({}, NO_MEMFD, "backend-memfd warning", "error 801"),
    ({}, NO_MEMFD | {"GREENBOOST_BACKEND": "memfd"}, "backend-memfd failure", "error 801"),
    ({}, {"TEST_MEMFD": "crash"}, "backend-memfd failure", "crashed"),
    ({}, NO_MEMFD | {"SIM_DRIVER_VERSION": 12000}, "backends failure", "none works"),
    ({}, {"SIM_DMABUF_IMPORT": 1}, "backends failure", "integrated"),
]


@made_up
@pytest.mark.parametrize(
    ("files", "env", "verdict", "words"), CASES, ids=[case[2] for case in CASES]
)
def test_each_problem_is_found_and_has_its_fix(
    run: Runner, root: Path, files: dict, env: dict, verdict: str, words: str
) -> None:
    put(root, files)
    name, status = verdict.split()
    # Timing a link is the dear part, and needs more VRAM than this.
    vram = None if name in ("pcie", "link-speed") else "32M"
    gpus = int(name not in ("options", "ram", "cgroup", "module", "secure-boot", "suspend"))
    check = find(doctor(run, **{"SIM_VRAM": vram, "SIM_GPUS": gpus} | env), name)
    assert check["status"] == status
    assert words in f"{check['text']} {check['fix']}"


@made_up
def test_what_is_missing_is_found(run: Runner, root: Path) -> None:
    (root / SUSPEND_UNIT).unlink()
    (root / CARD / "driver").unlink()
    (root / CARD / "driver").symlink_to("../nouveau")
    checks = doctor(run, TEST_INIT="absent")
    assert "driven by nouveau" in find(checks, "driver")["text"]
    assert "systemctl enable nvidia-suspend" in find(checks, "suspend")["fix"]


@made_up
@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"proc/spl/kstat/zfs/arcstats": f"size 4 {3 << 30}"}, "counting 3.0 GiB of ZFS's cache"),
        ({"proc/sys/kernel/osrelease": "6.6-microsoft-standard-WSL2"}, "WSL2 pins no more than"),
    ],
)
def test_ram_that_meminfo_misstates_is_explained(
    run: Runner, root: Path, files: dict, words: str
) -> None:
    put(root, files)
    assert words in find(doctor(run, SIM_GPUS=0), "ram")["text"]


@made_up
def test_a_remembered_speed_that_is_out_of_date(run: Runner, root: Path) -> None:
    ram = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 30
    machine = f"0 GiB of VRAM, {ram} GiB of RAM, {len(os.sched_getaffinity(0))} processors"
    memo = f"version 2\nmachine {machine}\nlink 6000000000\nfetch 0\nram 0"
    put(run.home, {".cache/greenboost/speeds-FFFF:00:00.0": memo})
    assert "remember 6.0" in find(doctor(run), "link-speed")["text"]


@made_up
@pytest.mark.builds("asan")
def test_the_peer_matrix(run: Runner, root: Path) -> None:
    put(root, bar1(16 * MIB))
    checks = doctor(run, SIM_VRAM="32M", SIM_GPUS=3, SIM_NVLINK=1, SIM_P2P=0, SIM_LIAR=1)
    matrix = {(c["gpu"], c["figures"]["lender"]): c for c in checks if c["check"] == "peer"}
    assert len(matrix) == 6
    assert "over NVLink, at 50.0 GB/s" in matrix[1, 0]["text"]
    assert "a test of it failed" in matrix[0, 1]["text"]
    assert "refuses peer access; its BAR1 is 16.0 MiB" in matrix[2, 0]["text"]
    assert "only over NVLink" in matrix[0, 2]["text"]


@made_up
@pytest.mark.parametrize(
    ("env", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)]
)
def test_colour_on_a_terminal(run: Runner, root: Path, env: dict, coloured: bool) -> None:
    plain = {"TERM": "xterm", "NO_COLOR": "", "TEST_ROOT": str(root), "SIM_GPUS": "0"}
    ours, theirs = pty.openpty()
    command = [run.directory / "greenboost-rooted", "doctor"]
    subprocess.run(command, env=run.environment() | plain | env, stdout=theirs, timeout=60)
    assert (b"\033[" in os.read(ours, 4096)) == coloured
    os.close(ours)
    os.close(theirs)


def test_this_machine(run: Runner) -> None:
    """With a real GPU too. Also under the shim, which must not change what is seen."""
    result = run(run.tool, "doctor", env={"TERM": "xterm", "GREENBOOST_VRAM": "64M"}).ok()
    print(result.stdout)
    assert "\033" not in result.stdout
    assert "GreenBoost is ready" in result.stdout
    assert "GB/s from RAM" in result.stdout
    assert "GB/s to the processors\n" in result.stdout
    assert ON_GPU or "of 256.0 MiB free" in result.stdout


@made_up
def test_a_growing_pool_shows_its_progress(run: Runner, root: Path) -> None:
    put(root, LOADED)
    gate = run.home / "gate"
    env = run.environment() | {"TEST_ROOT": str(root), "TEST_POOL_GATE": str(gate)}
    command = [run.directory / "greenboost-rooted", "pool", "40G"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=env, stdout=pipe, stderr=pipe, text=True) as process:
        line = next((line for line in process.stderr if "(0%)" not in line), None)
        gate.touch()
        assert line == "Setting aside 20.0 GiB of 40.0 GiB (50%)\n"
        assert process.communicate()[0] == "The pool is 40.0 GiB.\n"
    assert process.returncode == 0


@made_up
@pytest.mark.parametrize(
    ("files", "env", "words"),
    [
        ({}, {}, "not loaded"),
        (LOADED, {"TEST_POOL_ERROR": errno.EACCES}, "use sudo"),
        (LOADED | {f"{POOL}/used": 8 * MIB}, {"TEST_POOL_ERROR": errno.EBUSY}, "8.0 MiB of"),
        (LOADED, {"TEST_POOL_ERROR": errno.ENOMEM}, "stays at 64.0 MiB"),
        (LOADED, {"TEST_POOL_MOST": 512 * MIB}, "has reached 512.0 MiB, not 1.0 GiB"),
    ],
)
def test_a_pool_that_cannot_be_resized(
    run: Runner, root: Path, files: dict, env: dict, words: str
) -> None:
    put(root, files)
    result = rooted(run, "pool", "1G", **env)
    assert (result.status, result.stdout) == (1, "")
    assert words in result.stderr


@made_up
def test_the_manual_quotes_real_messages(run: Runner) -> None:
    """Each part between ellipses is in the library or the command."""
    product = run.shim.read_bytes() + run.tool.read_bytes()
    manual = (TOP / "docs/troubleshooting.md").read_text().partition("## greenboost doctor")[0]
    quotes = re.findall(r"^\| `([^`]+)`(?!, from)", manual, re.MULTILINE)
    parts = [part.strip() for quote in quotes for part in quote.split("...")]
    assert len(parts) > 20
    assert [part for part in parts if part.encode() not in product] == []
