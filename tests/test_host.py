"""Sharing the host: with other users, with a container's rules, and with later needs for RAM."""

import fcntl
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from tests.harness import MIB, POOL_LOADED, SMALL_CARD, on_small_card
from tests.holding import BIG, entry_of, eventually, holding, shown, started

GIB = 1024 * MIB
SERVICE, PERSON = 61001, 61002

pytestmark = pytest.mark.builds("release")
sim_only = pytest.mark.sim_only
without_pool = pytest.mark.skipif(POOL_LOADED, reason="this machine has the module loaded")


class Machine:
    """The programs and a /dev/shm of the test's own, where other users can reach them."""

    def __init__(self, run, top):
        self.top = top
        top.chmod(0o1777)
        built = [run.tool, run.shim, *(run.directory / "sim").iterdir()]
        for path in [*built, run.path("scenarios/processes"), run.path("scenarios/capacity")]:
            Path(shutil.copy(path, top)).chmod(0o755)
        self.ledger = top / "ledger"
        self.env = SMALL_CARD | {"LD_LIBRARY_PATH": top, "GREENBOOST_LEDGER": self.ledger}
        self.shimmed = self.env | {"LD_PRELOAD": top / run.shim.name}

    def hold(self, user):
        command = [self.top / "processes", "hold", BIG]
        return started(command, self.shimmed, user=user, group=user, extra_groups=[], umask=0o77)

    def run(self, user, program, *args):
        env = self.env if program == "greenboost" else self.shimmed
        command = [self.top / program, *args]
        how = {"user": user, "group": user, "extra_groups": []}
        return subprocess.run(command, env=env, capture_output=True, text=True, **how)

    def free_mib(self, user):
        return int(self.run(user, "capacity", "report").stdout.split()[0]) // MIB


@pytest.fixture
def machine(run):
    with tempfile.TemporaryDirectory() as top:
        try:
            subprocess.run("true", user=PERSON, group=PERSON, extra_groups=[], check=True)
        except OSError:
            pytest.skip("needs root, to act as two users")
        yield Machine(run, Path(top))


@sim_only
@without_pool
def test_a_user_sees_a_service_but_only_root_can_release_it(machine):
    with machine.hold(SERVICE) as service:
        in_ram = service.work()
        entry = entry_of(machine.run(PERSON, "greenboost", "--json").stdout, service.pid)
        assert (entry["user"], entry["bytes"]["ram"]) == (str(SERVICE), in_ram)

        refused = machine.run(PERSON, "greenboost", "release")
        assert (refused.returncode, service.work()) == (1, in_ram)
        assert "is another user's: use sudo" in refused.stderr
        assert machine.run(0, "greenboost", "release").returncode == 0
        assert service.work() == BIG


@sim_only
@without_pool
def test_a_ledger_that_another_user_made_misleads_nobody(machine):
    alone = machine.free_mib(SERVICE)
    with machine.ledger.open("w") as ledger:
        os.fchown(ledger.fileno(), PERSON, PERSON)
        os.fchmod(ledger.fileno(), 0o666)
        # A claim to 100 GiB.
        fcntl.lockf(ledger, fcntl.LOCK_EX, 100 * 1024)
        assert machine.free_mib(SERVICE) == alone
        with machine.hold(SERVICE) as service:
            in_ram = service.work()
            assert machine.free_mib(SERVICE) == alone - in_ram // MIB
            assert service.finish().count("belongs to another user") == 1


@sim_only
@without_pool
def test_users_count_each_other_only_in_a_ledger_that_root_shares(machine):
    alone = machine.free_mib(PERSON)
    with machine.hold(SERVICE) as service:
        service.work()
        assert machine.ledger.stat().st_mode & 0o77 == 0
        assert machine.free_mib(PERSON) == alone
    os.chown(machine.ledger, 0, 0)
    machine.ledger.chmod(0o444)
    with machine.hold(SERVICE) as service:
        in_ram = service.work()
        assert machine.free_mib(PERSON) == alone - in_ram // MIB


def in_namespaces(*flags):
    command = ["unshare", "--map-root-user", *flags]
    if not shutil.which("unshare") or subprocess.run([*command, "true"]).returncode:
        pytest.skip("needs unshare and user namespaces")
    return [shutil.which("unshare"), *command[1:]]


@sim_only
def test_a_container_that_shares_the_directory_is_counted_and_shown(run):
    with holding(run, prefix=in_namespaces("--pid", "--kill-child")) as holder:
        in_ram = holder.work()
        entry = shown(run, 1)
        assert (entry["other_pid_namespace"], entry["bytes"]["ram"]) == (True, in_ram)
        free = run("scenarios/capacity", "report", env=SMALL_CARD).ok().stdout.split()[0]
        assert int(free) == 184 * MIB - in_ram


def set_memory(run, total, available):
    """Written in place and at one length, so that a reader never finds it empty."""
    path = run.home / "meminfo"
    path.touch()
    with path.open("r+") as file:
        file.write(f"MemTotal: {total // 1024:12} kB\nMemAvailable: {available // 1024:12} kB\n")


def with_memory(run, total, available):
    """A prefix that gives a program such a machine, with no cgroup."""
    set_memory(run, total, available)
    script = 'mount --bind "$0" /proc/meminfo && mount -t tmpfs none /sys/fs && exec "$@"'
    return [*in_namespaces("--mount"), "/bin/sh", "-c", script, run.home / "meminfo"]


@sim_only
@without_pool
@pytest.mark.parametrize(
    ("command", "env", "gib"),
    [
        ("llama-bench", {}, 26),
        ("llama-server", {}, 20),
        ("llama-server --cache-ram 0", {}, 26),
        ("llama-server", {"LLAMA_ARG_CACHE_RAM": 4096}, 24),
        ("llama-server -cram -1", {"LLAMA_ARG_CACHE_RAM": 0}, 20),
        ("llama-server --cache-ram", {}, 20),
        ("llama-server", {"GREENBOOST_RAM": "25G"}, 25),
    ],
)
def test_the_default_budget_leaves_room_for_a_prompt_cache(run, command, env, gib):
    name, *args = command.split()
    (run.home / name).symlink_to(run.path("scenarios/capacity"))
    program = [*with_memory(run, 40 * GIB, 30 * GIB), run.home / name, "report", *args]
    total = run(*program, env={"LLAMA_ARG_CACHE_RAM": None} | env).ok().stdout.split()[1]
    assert int(total) == 256 * MIB + gib * GIB


@sim_only
@without_pool
def test_a_refusal_names_the_prompt_cache_that_was_left_room_for(run):
    (run.home / "llama-server").symlink_to(run.path("scenarios/capacity"))
    program = [*with_memory(run, 40 * GIB, 30 * GIB), run.home / "llama-server"]
    result = run(*program, "try_alloc", 22 * GIB, env={"LLAMA_ARG_CACHE_RAM": None}).ok()
    assert "--cache-ram 0, or use a smaller model" in result.messages[-1]


@sim_only
@without_pool
def test_under_wsl2_only_what_can_be_pinned_is_reported(run):
    """The driver refuses at last, as Windows does, and the next run knows where."""
    (run.home / "release").write_text("6.6.87.2-microsoft-standard-WSL2\n")
    script = 'mount --bind release /proc/sys/kernel/osrelease && exec "$@"'
    program = [*with_memory(run, 40 * GIB, 38 * GIB), "/bin/sh", "-c", script, "sh"]
    program.append(run.path("scenarios/capacity"))
    env = {"GREENBOOST_BACKEND": "driver", "SIM_DRIVER_RAM": "300M"}

    def ram():
        return int(run(*program, "report", env=env).ok().stdout.split()[1]) - 256 * MIB

    assert ram() == 20 * GIB
    assert "WSL2 pins no more" in run(*program, "try_alloc", GIB, env=env).ok().stderr
    assert 280 * MIB <= ram() <= 300 * MIB


def in_cgroup(run, name):
    """A prefix that puts a program, on a large machine, under a limit of 1 GiB."""
    group = run.home / name
    (group / "memory").mkdir(parents=True, exist_ok=True)
    for version in ("memory.max", "memory/memory.limit_in_bytes"):
        (group / version).write_text(str(GIB))
    script = 'mkdir /sys/fs/cgroup && mount --bind "$0" /sys/fs/cgroup && exec "$@"'
    return [*with_memory(run, 40 * GIB, 30 * GIB), "/bin/sh", "-c", script, group]


@sim_only
@without_pool
@pytest.mark.parametrize("ram", [None, "8G"])
def test_members_of_a_cgroup_share_its_limit(run, ram):
    def free_in(name):
        program = [*in_cgroup(run, name), run.path("scenarios/capacity"), "report"]
        return int(run(*program, env=SMALL_CARD | {"GREENBOOST_RAM": ram}).ok().stdout.split()[0])

    alone = free_in("one")
    assert alone < GIB
    with holding(run, prefix=in_cgroup(run, "one")) as holder:
        assert free_in("one") == alone - holder.work() < alone
        assert free_in("another") == alone


@sim_only
def test_it_warns_once_when_the_host_runs_short(run):
    with holding(run, prefix=with_memory(run, 40 * GIB, 30 * GIB)) as holder:
        assert not shown(run, holder.pid)["short_of_ram"]
        set_memory(run, 40 * GIB, GIB)
        eventually(lambda: shown(run, holder.pid)["short_of_ram"])
        set_memory(run, 40 * GIB, 5 * GIB)
        eventually(lambda: not shown(run, holder.pid)["short_of_ram"])
        assert holder.finish().count("RAM is running short") == 1


@without_pool
@pytest.mark.parametrize(("backend", "points"), [("driver", 40), ("memfd", 0)])
def test_the_kernel_is_told_of_the_pages_that_it_cannot_see(run, backend, points):
    """42 MiB spill, which is 3.4% of this machine."""
    case = [run.path("scenarios/processes"), "oom_score_follows_the_spill"]
    env = SMALL_CARD | {"GREENBOOST_BACKEND": backend}
    result = run(*with_memory(run, 1250 * MIB, GIB), *case, env=env).ok()
    assert int(result.stdout) == points


@without_pool
def test_it_spills_under_dockers_seccomp_profile(run):
    assert on_small_card(run, "processes", "in_a_container").stats["peak_bytes"]["ram"] > 0


@sim_only
@without_pool
@pytest.mark.parametrize(
    "env",
    # The second driver answers that it is out of memory.
    [{}, {"SIM_FAIL_CALL": "cuMemCreate", "SIM_FAIL_AT": 2}],
)
def test_auto_falls_back_and_says_so_where_the_profile_blocks_the_driver(run, env):
    result = on_small_card(run, "processes", "in_a_container", SIM_DRIVER_VERSION=12080, **env)
    blocked, spilled = result.messages
    assert "seccomp" in blocked
    assert "--cap-add SYS_NICE" in blocked
    assert "memfd backend" in spilled


@sim_only
@without_pool
def test_the_cache_of_the_disk_makes_way_for_other_programs(run):
    """The machine has 1280 MiB, and so a reserve of 128."""
    env = {"GREENBOOST_VRAM": "60M", "GREENBOOST_RAM": "64M"}
    prefix = with_memory(run, 1280 * MIB, 500 * MIB)
    with holding(run, "moe", "accel/own_file", prefix, **env) as holder:

        def in_ram():
            return shown(run, holder.pid)["bytes"]["ram"]

        full = in_ram()
        assert full > 56 * MIB
        set_memory(run, 1280 * MIB, 100 * MIB)
        assert not any(holder.work() or time.sleep(0.05) or in_ram() != full for _ in range(10))

        # It gives while it is idle, and gives all that it can, as this machine shows no gain.
        set_memory(run, 1280 * MIB, 90 * MIB)
        eventually(lambda: in_ram() < full - 16 * MIB)
        holder.work()
        set_memory(run, 1280 * MIB, 500 * MIB)
        eventually(lambda: holder.work() or in_ram() == full)
        holder.finish()
