"""The kernel module, in QEMU. TEST_KERNELS says on which of the kernels in vm/kernels.py."""

import re
import shutil
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest

from tests.api.examples import build_example
from tests.harness import BUILD, KERNELS, MIB, SMALL_CARD, TOP, Result
from tests.vm import dkms, kernels
from tests.vm.debian import UnavailableError, output
from tests.vm.guest import MEMBER, OUTSIDER, SYSFS, USUAL, USUAL_WITH_KASAN, Guest, Machine, inside
from tests.vm.kernels import Kernel

PARAMETERS = "/sys/module/greenboost/parameters"
UNLOAD = "[ ! -e /sys/module/greenboost ] || /sbin/rmmod greenboost"
KERNEL_SOURCES = ["include/greenboost_ioctl.h", "kmod/**/*.[ch]", "tests/vm/peer/*.[ch]"]


@pytest.fixture(scope="module", params=KERNELS)
def kernel(request: pytest.FixtureRequest) -> Kernel:
    try:
        return kernels.ready(request.param)
    except UnavailableError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def guests(kernel: Kernel) -> Iterator[list[Guest]]:
    """The guest that a worker's tests share, while they leave it in good order."""
    booted: list[Guest] = []
    yield booted
    for guest in booted:
        guest.close()


def boot(kernel: Kernel, machine: Machine, directory: Path) -> Guest:
    try:
        return Guest(kernel, machine, directory)
    except UnavailableError as error:
        pytest.skip(str(error))


@pytest.fixture
def guest(kernel, guests, tmp_path_factory, request) -> Iterator[Guest]:
    """A guest without the module. Afterwards the module must unload."""
    if not guests or not guests[-1].alive:
        machine = USUAL_WITH_KASAN if kernel.name == "debug" else USUAL
        guests.append(boot(kernel, machine, tmp_path_factory.mktemp("guest")))
    guest, failures = guests[-1], request.session.testsfailed
    guest.messages.clear()
    yield guest
    if request.session.testsfailed > failures:
        guest.close()
    elif guest.alive and (result := guest.attempt(UNLOAD)).status:
        guest.give_up(f"the module did not unload: {result.stderr}")


@pytest.fixture
def pool(guest: Guest) -> Guest:
    guest.load("pool_size=32M")
    return guest


def module_file(guest: Guest) -> str:
    return guest.insmod().split()[1]


def refused_load(guest: Guest, parameters: str, error: str) -> str:
    """Returns what the module logged."""
    result = guest.attempt(guest.insmod(parameters))
    assert result.status
    assert error in result.stderr
    guest.sh("[ ! -e /sys/module/greenboost ] && [ ! -e /dev/greenboost ]")
    return guest.messages[0]


def test_no_warnings_from_the_compiler_or_sparse(kernel: Kernel) -> None:
    directory = kernel.modules.parent / "checked"
    shutil.rmtree(directory, ignore_errors=True)
    # Debian leaves out the script by which new kernels decide that C=2 may take effect.
    log = kernel.make(directory, "vm-modules", "W=1", "C=2", "KBUILD_CHECKSRC=2")
    assert not re.search("(warning|error):", log, re.IGNORECASE), log
    checked = re.findall(r"^ +CHECK .*kmod/(\w+\.c)$", log, re.MULTILINE)
    assert set(checked) == {path.name for path in TOP.glob("kmod/*.c")}


@pytest.mark.one_kernel
@pytest.mark.parametrize(("crash", "boots"), [("Oops: int3: 0000", 2), ("Oops: 0002", 1)])
def test_only_the_emulators_own_crash_is_retried(
    kernel: Kernel, tmp_path: Path, monkeypatch: pytest.MonkeyPatch, crash: str, boots: int
) -> None:
    dies = ["sh", "-c", f'echo "{crash}" >>"$0"/console', str(tmp_path)]
    monkeypatch.setattr("tests.vm.guest.qemu_command", lambda *_: dies)
    with pytest.raises(pytest.fail.Exception, match="the guest died"):
        boot(kernel, USUAL, tmp_path)
    assert (tmp_path / "console").read_text().count(crash) == boots


def test_missing_headers_are_explained(tmp_path: Path) -> None:
    with pytest.raises(RuntimeError, match=f"no kernel headers in {tmp_path}: install"):
        output("make", "-sC", TOP, "kmod", f"KDIR={tmp_path}")


@pytest.mark.one_kernel
def test_checkpatch(kernel: Kernel) -> None:
    files = sorted(path for pattern in KERNEL_SOURCES for path in TOP.glob(pattern))
    try:
        script = kernels.checkpatch(kernel)
    except UnavailableError as error:
        pytest.skip(str(error))
    assert kernel.tool("perl", script, "--no-tree", "--terse", "--file", *files) == ""


@pytest.mark.parametrize(
    ("parameters", "features"), [("", 0), ("shrinker=1", 1), ("user_limit=1G", 2)]
)
def test_version_and_features(guest: Guest, parameters: str, features: int) -> None:
    guest.load(parameters)
    guest.case("interface", "version", features, user=MEMBER)
    assert guest.sh("cat /sys/module/greenboost/version").strip() == dkms.VERSION
    assert guest.counters()["size"] == 0


@pytest.mark.parametrize("case", ["counters", "einval", "enospc", "enotty", "efault", "emfile"])
def test_ioctls_as_a_user(pool: Guest, case: str) -> None:
    pool.case("interface", case, user=MEMBER)
    assert pool.messages == []


@pytest.mark.parametrize(
    "case",
    ["enfile", "edquot", "pinned_pages_count_against_the_limit", "subordinate_ids_share_the_limit"],
)
def test_limits(pool: Guest, case: str) -> None:
    pool.case("interface", case)


if "debug" in KERNELS:

    def test_each_failing_allocation_is_unwound(pool: Guest) -> None:
        if pool.kernel.name != "debug":
            pytest.skip("Debian's kernels have no fault injection")
        pool.sh("cd /sys/kernel/debug/failslab; echo 0 >verbose; echo N >ignore-gfp-wait")
        pool.case("interface", "enomem")


@pytest.mark.parametrize("seed", [1, 2])
def test_fuzzed_ioctls(pool: Guest, seed: int) -> None:
    pool.case("interface", "fuzz", seed, 2000, user=MEMBER)
    assert pool.messages == []


@pytest.mark.parametrize(
    "case",
    [
        "zero_after_reuse",
        "zeroed_in_the_background",
        "refused_mappings",
        "window",
        "one_fault_maps_a_page",
        "faults_around_what_is_mapped",
        "advice_does_no_harm",
        "mapped_again_without_an_fd",
        "grown_past_the_end",
    ],
)
def test_mapping(pool: Guest, case: str) -> None:
    pool.case("mapping", case)


@pytest.mark.parametrize(
    "case",
    [
        "forked",
        "passed_over_a_socket",
        "killed_while_mapped_and_pinned",
        "unloading_waits_for_each_holder",
        "cpu_access_is_synced",
        "pinned",
        "pinned_past_the_last_close",
        "unpinned_pages_can_be_had_at_once",
        "spliced_past_the_last_close",
        "pinned_past_unloading",
    ],
)
def test_lifetime(pool: Guest, case: str) -> None:
    pool.case("lifetime", case)


@pytest.mark.parametrize("max_segment", [4096, 100_000, 0xFFFFFFFF])
def test_a_device_reads_through_the_scatter_list(pool: Guest, max_segment: int) -> None:
    pool.case("lifetime", "imported", max_segment)


@pytest.mark.parametrize(("seed", "parameters"), [(1, ""), (2, "shrinker=1")])
def test_concurrent_allocate_free_and_resize(guest: Guest, seed: int, parameters: str) -> None:
    guest.load(f"pool_size=16M {parameters}")
    guest.case("stress", "allocate_free_and_resize", seed, 50)


def test_concurrent_faults(pool: Guest) -> None:
    pool.case("stress", "faults_on_one_page")


def test_spellings_of_a_size(pool: Guest) -> None:
    sizes = dict.fromkeys(["12G", "12g", "12GB", "12GiB", "12 gb", "012.0G", "12288M"], 12 << 30)
    sizes |= {"11.5G": 23 << 29, ".25M": 1 << 18, "0.1K": 102, "7B": 7, "1024T": 1 << 50, "0": 0}
    sizes |= {"0.9999999999999999999T": (1 << 40) - 1, str(4 * MIB): 4 * MIB}
    script = "".join(f"echo '{text}' >user_limit; cat user_limit\n" for text in sizes)
    read_back = map(int, pool.sh(f"cd {PARAMETERS}\n{script}").split())
    assert dict(zip(sizes, read_back, strict=True)) == sizes


def test_nonsense_is_not_a_size(pool: Guest) -> None:
    texts = ["", "G", ".", ".G", "-1G", "+1G", "1,5G", "1..5G", "1e3M", "0x10M", "1GG", "1BB", "40"]
    texts += ["1iB", "1P", "1G2", "50%", "1 G B", "0.5", "1024.001T", "18446744073709551617B"]
    script = "".join(f"echo '{text}' >{SYSFS}/size || true\n" for text in texts)
    assert pool.attempt(script).stderr.count("Invalid argument") == len(texts)
    assert [line.split(" is not a size: ")[0] for line in pool.messages] == [
        f'size: "{text}"' for text in texts
    ]
    assert pool.counters()["size"] == 32 * MIB


def test_the_size_is_rounded_up_to_pages(guest: Guest) -> None:
    guest.sh(guest.insmod("pool_size=4.5MiB"))
    assert guest.messages == ["6 MiB set aside"]
    assert guest.counters() == {"size": 6 * MIB, "used": 0, "peak": 0, "pinned": 0, "buffers": 0}


@pytest.mark.parametrize(
    ("parameters", "error", "message"),
    [
        ("pool_size=lots", "Invalid parameters", 'pool_size: "lots" is not a size: expected'),
        ("numa_node=2", "Invalid parameters", "2 is not a node with memory: expected 0-1,"),
        ("numa_node=-2", "Invalid parameters", "-2 is not a node with memory"),
        ("pool_size=700M", "Cannot allocate memory", "700 MiB would leave the system short"),
        ("pool_size=1024T", "Cannot allocate memory", "would leave the system short"),
    ],
)
def test_bad_parameters(guest: Guest, parameters: str, error: str, message: str) -> None:
    assert message in refused_load(guest, parameters, error)


def test_resizing(pool: Guest) -> None:
    pool.case("memory", "resized")
    assert pool.messages == ["cannot shrink the pool to 6 MiB: 8 MiB is in use"]


@pytest.mark.one_kernel
def test_the_command_resizes(pool: Guest) -> None:
    assert pool.sh("/build/greenboost pool 96M").endswith("The pool is 96.0 MiB.\n")
    assert pool.counters()["size"] == 96 * MIB


def test_only_root_resizes(pool: Guest) -> None:
    for path in (f"{SYSFS}/size", f"{PARAMETERS}/user_limit"):
        assert "Permission denied" in pool.attempt(f"{MEMBER} /bin/sh -c 'echo 0 >{path}'").stderr


def test_growing_stops_short_of_the_oom_killer(pool: Guest) -> None:
    pool.case("memory", "grown_until_refused")
    [message] = pool.messages
    assert "short" in message


def test_a_fragmented_system_gives_what_it_can(guest: Guest) -> None:
    sizes = [int(size) for size in guest.case("memory", "fragmented", module_file(guest)).split()]
    assert 0 < sizes[0] <= sizes[1] < 200 * MIB
    assert [line for line in guest.messages if "set aside" not in line] == [
        f"got only {size // MIB} MiB of 200 MiB: memory is too fragmented" for size in sizes
    ]


@pytest.mark.parametrize("node", [0, 1])
def test_the_pool_is_on_the_given_node(guest: Guest, node: int) -> None:
    guest.load(f"pool_size=32M numa_node={node}")
    assert int(guest.case("memory", "on_node", node)) == 32 * MIB


def test_a_full_node_overflows_and_says_so(guest: Guest) -> None:
    guest.sh(guest.insmod("pool_size=300M numa_node=1"))
    elsewhere = 300 - int(guest.case("memory", "on_node", 1)) // MIB
    assert 0 < elsewhere < 300
    assert f"NUMA node 1 is full: {elsewhere} MiB of the pool is on other nodes" in guest.messages


def test_the_shrinker_is_off_by_default(pool: Guest) -> None:
    pool.case("memory", "kept_without_the_shrinker")


@pytest.mark.parametrize("case", ["yields_under_pressure", "wins_back_what_it_gave_up"])
def test_shrinker(guest: Guest, case: str) -> None:
    guest.load("pool_size=64M shrinker=1")
    guest.case("memory", case)


@pytest.mark.parametrize("doing", ["growing", "shrinking", "allocating"])
def test_a_fatal_signal_ends(pool: Guest, doing: str) -> None:
    pool.case("memory", f"killed_while_{doing}")
    assert pool.messages == []


def test_a_fatal_signal_ends_loading(guest: Guest) -> None:
    guest.case("memory", "killed_while_loading", module_file(guest))


def free_memory(guest: Guest) -> int:
    """With caches emptied, and counting the pages on the CPUs' own lists."""
    zones = guest.sh(
        "echo 3 >/proc/sys/vm/drop_caches\n"
        "for cache in /sys/kernel/slab/*/shrink; do echo 1 >$cache; done\n"
        "cat /proc/zoneinfo"
    )
    return 4096 * sum(map(int, re.findall(r"(?:pages free|count:) +(\d+)", zones)))


def orphaned_objects(guest: Guest) -> int:
    """Live slab objects that were allocated from code which is no longer loaded."""
    traces = guest.sh("cat /sys/kernel/debug/slab/kmalloc-*/alloc_traces")
    entries = re.findall(r"^ *(\d+) (.*?)(?=^ *\d+ |\Z)", traces, re.MULTILINE | re.DOTALL)
    assert entries
    return sum(int(count) for count, stack in entries if "0xffffffff" in stack)


def test_100_loads_and_unloads_lose_no_memory(guest: Guest) -> None:
    guest.case("memory", "cycles", module_file(guest), 2)
    memory, objects = free_memory(guest), orphaned_objects(guest)
    guest.case("memory", "cycles", module_file(guest), 100)
    # One page lost in each cycle would be 200 MiB, and one object 100.
    assert memory - free_memory(guest) < 16 * MIB
    assert orphaned_objects(guest) - objects < 25


@pytest.mark.one_kernel
def test_udev_gives_the_device_to_the_group_video(guest: Guest) -> None:
    dkms.stage(guest.jobs / "udev")
    guest.sh(guest.insmod("pool_size=8M"))
    assert guest.sh("stat -c '%a %U %G' /dev/greenboost") == "600 root root\n"
    guest.sh(f"cp -r /jobs/udev/usr/lib /usr; udevadm test --action=add {SYSFS}")
    assert guest.sh("stat -c '%a %U %G' /dev/greenboost") == "660 root video\n"
    guest.case("interface", "counters", user=MEMBER)
    result = guest.attempt(f"{OUTSIDER} /build/tests/vm/interface counters")
    assert "/dev/greenboost: Permission denied" in result.stderr


def test_dkms_installs_and_removes(guest: Guest) -> None:
    name, tree = f"greenboost/{dkms.VERSION}", f"/lib/modules/{guest.kernel.version}"
    dkms.build(guest.kernel, guest.jobs / "dkms.tar")
    guest.sh(
        f"tar -xof /jobs/dkms.tar -C /; mkdir -p {tree}; cd {tree}; touch modules.dep\n"
        f"ln -s {inside(guest.kernel.headers)} build; dkms install {name}"
    )
    assert guest.sh(f"ls {tree}/updates/dkms").startswith("greenboost.ko")
    guest.sh("/sbin/modprobe greenboost pool_size=8M")
    guest.case("interface", "counters")
    guest.sh(f"/sbin/modprobe -r greenboost; dkms remove {name} --all")
    assert guest.sh(f"find {tree} /var/lib/dkms -name 'greenboost*'") == ""
    assert "not found" in guest.attempt("/sbin/modprobe greenboost").stderr


def on_small_card(guest: Guest, program: str, *args: object, **env: object) -> Result:
    """Runs a scenario as a user who is not root. It must leave the pool empty."""
    result = guest.under_shim(f"scenarios/{program}", *args, env=SMALL_CARD | env).ok()
    counters = guest.counters()
    assert (counters["used"], counters["buffers"]) == (0, 0)
    return result


def test_the_shim_spills_into_the_pool_unasked(guest: Guest) -> None:
    guest.load("pool_size=128M")
    result = on_small_card(guest, "spill", "spills")
    [line] = result.messages
    assert line.endswith("in RAM (pool backend)")
    assert result.stats["backend"] == "pool"
    assert guest.counters()["peak"] >= result.stats["peak_bytes"]["ram"] >= 36 * MIB


@pytest.mark.parametrize(
    "scenario", ["spill seams", "spill queries", "moves out_and_back", "copies live 1"]
)
@pytest.mark.one_kernel
def test_a_region_in_the_pool(guest: Guest, scenario: str) -> None:
    guest.load("pool_size=128M")
    result = on_small_card(guest, *scenario.split(), GREENBOOST_BACKEND="pool")
    assert result.stats["backend"] == "pool"


@pytest.mark.parametrize("parameters", ["pool_size=16M", "pool_size=128M user_limit=16M"])
@pytest.mark.one_kernel
def test_the_shim_goes_on_when_the_pool_is_full(guest: Guest, parameters: str) -> None:
    guest.load(parameters)
    result = on_small_card(guest, "spill", "spills")
    assert result.stderr.count("the pool is full; going on with the driver backend") == 1
    assert result.stats["backend"] == "pool+driver"
    assert 0 < guest.counters()["peak"] <= 16 * MIB


@pytest.mark.one_kernel
def test_the_api_gives_dma_bufs(guest: Guest) -> None:
    guest.load("pool_size=8M")
    stats = on_small_card(guest, "buffers", "a_dma_buf_outlives_its_buffer").stats
    assert stats["backend"] == "pool+memfd"
    assert on_small_card(guest, "buffers", "in_a_forked_child").stats["backend"] == "pool"

    build_example("import", guest.jobs / "import", f"-I{TOP}/include", BUILD / "libgreenboost.so")
    for integrated, how in enumerate(("Mapped and registered", "Imported")):
        env = f"LD_LIBRARY_PATH=/build/sim:/build SIM_DMABUF_IMPORT={integrated}"
        assert guest.sh(f"{env} /jobs/import") == f"{how} it.\nThe last byte is 42.\n"
    assert guest.counters()["used"] == 0


@pytest.mark.one_kernel
def test_the_shim_goes_on_without_permission(pool: Guest) -> None:
    result = pool.under_shim("scenarios/spill", "spills", env=SMALL_CARD, user=OUTSIDER).ok()
    [line] = result.messages
    assert "driver backend; no permission for /dev/greenboost" in line
    assert pool.counters()["peak"] == 0


@pytest.mark.parametrize("scenario", ["spill per_thread_stream", "contexts end_of_context"])
@pytest.mark.one_kernel
def test_an_integrated_gpu_imports_a_whole_allocation(guest: Guest, scenario: str) -> None:
    guest.load("pool_size=128M")
    result = on_small_card(guest, *scenario.split(), SIM_DMABUF_IMPORT=1)
    assert result.stats["backend"] == "pool"
    # Registered, only the part that does not fit the card would be in RAM.
    assert guest.counters()["peak"] >= result.stats["peak_bytes"]["ram"] >= 96 * MIB


@pytest.mark.parametrize("call", ["cuImportExternalMemory", "cuExternalMemoryGetMappedBuffer"])
@pytest.mark.one_kernel
def test_a_refused_import_leaves_no_error_behind(guest: Guest, call: str) -> None:
    guest.load("pool_size=128M")
    refusal = {"SIM_DMABUF_IMPORT": 1, "SIM_FAIL_CALL": call, "SIM_FAIL_AT": "1+"}
    result = on_small_card(guest, "spill", "spills", **refusal)
    [line] = result.messages
    assert line.endswith("in RAM (pool backend)")
    assert 36 * MIB <= result.stats["peak_bytes"]["ram"] < 96 * MIB


def test_the_shim_counts_on_what_a_shrunk_pool_can_regain(guest: Guest) -> None:
    guest.load("pool_size=64M shrinker=1")
    # Built-in commands and no page cache: a program would be read from the host again each time.
    guest.sh(
        f"while read -r size <{SYSFS}/size && [ $size -gt {16 * MIB} ]\n"
        "do echo 2 >/proc/sys/vm/drop_caches; done"
    )
    result = on_small_card(guest, "spill", "spills", GREENBOOST_BACKEND="pool")
    assert result.stats["peak_bytes"]["ram"] >= 36 * MIB


@pytest.mark.parametrize("backend", ["driver", "memfd"])
@pytest.mark.one_kernel
def test_a_small_cgroup_gives_an_error_and_no_kill(guest: Guest, backend: str) -> None:
    if guest.kernel.name == "debug":
        pytest.skip("this kernel has no cgroups")
    group = "/sys/fs/cgroup/small"
    guest.sh(
        "cd /sys/fs/cgroup; [ -e cgroup.procs ] || mount -t cgroup2 cgroup2 .; cd /sys/fs/cgroup\n"
        f"echo +memory >cgroup.subtree_control; mkdir -p {group}; echo 200M >{group}/memory.max"
    )
    inside_it = f"/bin/sh -c 'echo $$ >{group}/cgroup.procs; exec \"$@\"' sh {MEMBER}"
    env = {"GREENBOOST_VRAM": "16M", "GREENBOOST_RAM": "1G", "GREENBOOST_BACKEND": backend}
    for mib, error in ((32, "0"), (300, "2")):
        result = guest.under_shim(
            "scenarios/capacity", "try_alloc", mib * MIB, env=env, user=inside_it
        )
        assert result.ok().stdout.strip() == error
    assert "free some RAM" in result.stderr


# A model on disk is idle, while a file in RAM takes the machine into its reserve of 128 MiB.
BESIDE_A_HOG = """
available() { awk '/^MemAvailable:/ { print int($2 / 1024) }' /proc/meminfo; }
cached() { grep 'the disk holds' log | tail -n 1; }
step() { echo >&4; read -r _ <&5; }
trap 'cat log >&2; rm -f log ask answer /run/hog /jobs/*.gguf' EXIT
mkfifo ask answer
mount -o remount,size=100% /run
(cd /jobs; exec /build/greenboost run -- /build/tests/accel/own_file hold moe) <ask >answer 2>log &
exec 4>ask 5<answer
step
before=$(cached)
head -c "$(($(available) - 130))m" /dev/zero >/run/hog
while [ "$(cached)" = "$before" ]; do
    [ "$(available)" -lt 48 ] || head -c 8m /dev/zero >>/run/hog
    sleep 0.2
done
step
# It does not take that RAM again while the machine still lacks it.
sleep 5
step
[ "$(cached)" != "$before" ]
rm /run/hog
while [ "$(cached)" != "$before" ]; do sleep 1; step; done
exec 4>&-
wait $!
"""


@pytest.mark.parametrize("pool", ["", "pool_size=80M shrinker=1"])
@pytest.mark.one_kernel
def test_the_cache_of_the_disk_yields_to_another_program(guest: Guest, pool: str) -> None:
    if pool:
        guest.load(pool)
    settings = "GREENBOOST_VRAM=60M GREENBOOST_RAM=64M GREENBOOST_LOG=info"
    result = guest.attempt(f"export LD_LIBRARY_PATH=/build/sim {settings}\n{BESIDE_A_HOG}").ok()
    sizes = [float(size) for size in re.findall(r"disk holds (\S+) MiB", result.stderr)]
    # It grows in steps while the model loads.
    full, *between, last = sizes[sizes.index(max(sizes)) :]
    assert min(between) < full == last
    assert ("in RAM (pool" in result.stderr) == bool(pool)


@pytest.mark.one_kernel
def test_each_user_has_a_default_ledger(guest: Guest) -> None:
    guest.sh("mkdir -p -m 1777 /dev/shm; rm -f /dev/shm/greenboost.ledger")
    for user in (MEMBER, OUTSIDER):
        args = ("scenarios/processes", "free_memory_follows_others")
        result = guest.under_shim(*args, env=SMALL_CARD, user=user).ok()
        assert "other GreenBoost processes hold" in result.stderr
    assert guest.sh("stat -c '%a %u %s' /dev/shm/greenboost.ledger") == "400 1000 0\n"


@pytest.mark.parametrize(
    ("kind", "vram", "path"), [("moe", "96M", "cached"), ("dense", "48M", "staged")]
)
@pytest.mark.one_kernel
def test_the_fast_path_reads_from_the_pool(guest: Guest, kind: str, vram: str, path: str) -> None:
    guest.load("pool_size=160M")
    env = {"GREENBOOST_VRAM": vram, "GREENBOOST_BACKEND": "pool", "SIM_VRAM": "1G"}
    stats = guest.under_shim("accel/paths", "tokens", kind, "graph", env=env).ok().stats
    assert stats["backend"] == "pool"
    assert stats["launches"][path] > 0
    assert stats["launches"]["in_place"] == 0


@pytest.mark.one_kernel
def test_a_large_pool(kernel: Kernel, tmp_path: Path) -> None:
    # It neither poisons nor bounces: the one would take minutes, and the other has no room.
    machine = Machine((5120,), "init_on_alloc=0")
    if kernel.name == "debug":
        machine = Machine((6144,), "")  # KASAN takes an eighth
    available = re.search(r"MemAvailable: +(\d+)", Path("/proc/meminfo").read_text())
    if int(available[1]) // 1024 < (needed := sum(machine.nodes) + 2048):
        pytest.skip(f"needs {needed} MiB of available RAM")
    with closing(boot(kernel, machine, tmp_path)) as guest:
        guest.load("pool_size=4100M")
        guest.case("mapping", "many_buffers", user=MEMBER)
        guest.case("mapping", "above_4_gib")
        guest.sh(UNLOAD)


def test_movable_memory_is_not_counted_on(kernel: Kernel, tmp_path: Path) -> None:
    with closing(boot(kernel, Machine((1024,), "kernelcore=400M"), tmp_path)) as guest:
        assert "short" in refused_load(guest, "pool_size=400M", "Cannot allocate memory")
