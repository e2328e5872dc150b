"""greenboost swap serve, through a userspace client, and the command line. No swap is touched."""

import errno
import random
import shutil
import socket
import stat
import struct
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from tests.harness import BUILD, MIB, TOP, Result, Runner
from tests.nbd import Client

# nbdkit is not built with the sanitizers.
pytestmark = pytest.mark.builds("release")

NBD_READ, NBD_WRITE = 0, 1
PLUGIN = BUILD / "nbdkit-greenboost-plugin.so"
needs_server = pytest.mark.skipif(
    not PLUGIN.exists() or not shutil.which("nbdkit"), reason="needs nbdkit, and its header"
)


def swap(run: Runner, *args: object, **env: object) -> Result:
    return run(run.tool, "swap", *args, env=env, shim=False)


def is_listening(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(path)) == 0


@contextmanager
def server(run: Runner, *args: str, **env: str) -> Iterator[subprocess.Popen]:
    command = [run.tool, "swap", "serve", "--socket", "s", *args]
    with subprocess.Popen(command, env=run.environment() | env, cwd=run.home) as process:
        try:
            while process.poll() is None and not is_listening(run.home / "s"):
                time.sleep(0.01)
            yield process
        finally:
            process.kill()


def client(run: Runner) -> closing[Client]:
    return closing(Client(run.home / "s"))


def exercise(run: Runner, start: int, size: int, seed: int) -> bytes:
    """Random requests within one stretch. Returns what that should hold."""
    choose, model = random.Random(seed), bytearray(size)
    with client(run) as disk:
        for _ in range(60):
            length = choose.choice([1, 512, 4096, choose.randrange(1, 2 * MIB)])
            at = choose.randrange(size - length + 1)
            action = choose.choice(["write", "write", "trim", "zero", "flush"])
            if action == "write":
                model[at : at + length] = data = choose.randbytes(length)
                disk.write(start + at, data)
            elif action == "flush":
                disk.call("flush", 0)
            else:
                model[at : at + length] = bytes(length)
                disk.call(action, length, start + at, 0)
            at = choose.randrange(size - length + 1)
            assert disk.read(start + at, length) == model[at : at + length]
    return bytes(model)


@needs_server
def test_several_connections_against_a_model(run: Runner) -> None:
    clients, size = 12, 2 * MIB
    with server(run, "--size", "24M"), ThreadPoolExecutor(clients) as threads:
        models = list(threads.map(lambda n: exercise(run, n * size, size, n), range(clients)))
        with client(run) as disk:
            assert disk.call("can_multi_conn")
            assert disk.read(0, clients * size) == b"".join(models)


def vanish(run: Runner, last_words: bytes) -> None:
    """A client that ends as a killed one does, with requests unanswered."""
    with socket.socket(socket.AF_UNIX) as peer, peer.makefile("rb") as answers:
        peer.connect(str(run.home / "s"))
        # The shortest handshake: fixed newstyle with no zeros, and NBD_OPT_EXPORT_NAME.
        assert answers.read(18).startswith(b"NBDMAGIC")
        peer.sendall(struct.pack(">I8sII", 3, b"IHAVEOPT", 1, 0))
        assert len(answers.read(10)) == 10
        peer.sendall(b"".join(request(NBD_READ, MIB // 4) for _ in range(64)) + last_words)
        assert answers.read(1)


def request(kind: int, size: int) -> bytes:
    return struct.pack(">IHHQQI", 0x25609513, 0, kind, 0, 0, size)


@needs_server
def test_the_device_outlives_clients_that_are_killed(run: Runner) -> None:
    data = random.Random(1).randbytes(MIB)
    endings = [b"", request(NBD_READ, 1)[:9], request(NBD_WRITE, MIB) + bytes(4096)]
    with server(run, "--size", "8M") as process, client(run) as disk:
        disk.write(0, data)
        for last_words in endings * 50:
            vanish(run, last_words)
        assert disk.read(0, MIB) == data
        assert process.poll() is None


@needs_server
def test_a_new_device_is_zeros_private_and_bounded(run: Runner) -> None:
    with server(run, "--size", "8M") as process:
        assert stat.S_IMODE((run.home / "s").stat().st_mode) == 0o600
        with client(run) as disk:
            assert disk.read(0, disk.call("get_size")) == bytes(8 * MIB)
            with pytest.raises(OSError, match="write") as refusal:
                disk.write(8 * MIB - 1, b"ab")
            assert refusal.value.errno == errno.ENOSPC
        process.terminate()
        assert process.wait() == 0
    assert not (run.home / "s").exists()


@needs_server
@pytest.mark.sim_only
@pytest.mark.parametrize(
    ("args", "headroom", "mib"),
    [("--size 1124M", "56M", 100), ("", "200M", 56)],
)
def test_the_size_backs_off_to_leave_the_headroom(
    run: Runner, args: str, headroom: str, mib: int
) -> None:
    with server(run, *args.split(), GREENBOOST_HEADROOM=headroom), client(run) as disk:
        assert disk.call("get_size") == mib * MIB


@needs_server
@pytest.mark.sim_only
def test_the_shim_cannot_make_it_spill_into_ram(run: Runner) -> None:
    env = {"LD_PRELOAD": str(run.shim), "SIM_VRAM": "64M", "GREENBOOST_HEADROOM": "16M"}
    with server(run, **env), client(run) as disk:
        assert disk.call("get_size") == 48 * MIB


@needs_server
@pytest.mark.sim_only
def test_a_failed_copy_is_an_error_and_not_wrong_data(run: Runner) -> None:
    env = {"SIM_FAIL_CALL": "cuMemcpyDtoHAsync_v2", "SIM_FAIL_AT": "1"}
    with server(run, "--size", "8M", **env), client(run) as disk:
        disk.write(0, b"kept")
        with pytest.raises(OSError, match="Input/output"):
            disk.read(0, 4)
        assert disk.read(0, 4) == b"kept"


@needs_server
def test_only_an_abandoned_socket_is_replaced(run: Runner) -> None:
    args = ("serve", "--size", "8M", "--socket")
    (run.home / "file").write_text("precious")
    assert "exists already" in swap(run, *args, "file").stderr
    assert (run.home / "file").read_text() == "precious"
    for _ in range(2):
        with server(run, "--size", "8M"), client(run) as disk:
            assert "exists already" in swap(run, *args, "s").stderr
            assert disk.read(0, 1) == b"\0"


@needs_server
@pytest.mark.sim_only
@pytest.mark.parametrize(
    ("args", "env", "cause"),
    [
        ("s", {"SIM_GPUS": 0}, "cannot find an NVIDIA GPU"),
        ("s --size 1000T", {"GREENBOOST_HEADROOM": 0}, "cannot have 512.0 MiB of GPU 0"),
        ("s --gpu 1", {}, "there is no GPU 1"),
        ("s", {"SIM_DMABUF_IMPORT": 1}, "integrated"),
        ("s", {"PATH": "/nowhere"}, "nbdkit is not installed"),
        ("missing/s", {}, "No such file"),
        ("s" * 200, {}, "at most 107 bytes"),
    ],
)
def test_a_server_that_cannot_start_says_why(
    run: Runner, args: str, env: dict[str, object], cause: str
) -> None:
    result = swap(run, "serve", "--socket", *args.split(), **env)
    assert (result.status, cause in result.stderr) == (1, True), result.stderr
    assert not (run.home / "s").exists()


# With `serve`, or with values that `on` cannot get past: nothing here may turn swap on.
@pytest.mark.builds("release", "asan")
@pytest.mark.parametrize(
    ("args", "words"),
    [
        ("start", 'unknown action "start"'),
        ("serve", "needs --socket"),
        ("serve --size 4", '--size: bad value "4"'),
        ("serve --size=1M", "at least 8.0 MiB"),
        ("serve --size", "--size needs a value"),
        ("serve --gpu -1", "expected 0 to 15"),
        ("serve --fast", 'unknown option "--fast"'),
        ("serve --priority 5", "serve does not take --priority"),
        ("on --priority 32768 --size 0", "expected 0 to 32767"),
        ("status now", 'status does not take "now"'),
        ("release lots", 'release: bad value "lots"'),
        ("event nap", "one of sleep, wake and power"),
    ],
)
def test_a_mistake_exits_2_and_is_named(run: Runner, args: str, words: str) -> None:
    result = swap(run, *args.split())
    assert (result.status, words in result.stderr) == (2, True), result.stderr


@needs_server
def test_install_and_uninstall(run: Runner) -> None:
    root = run.home / "root"
    make = ["make", "-sC", TOP, f"BUILD={BUILD}", f"DESTDIR={root}", "PREFIX=/opt/g b"]
    subprocess.run([*make, "install"], check=True)
    unit = (root / "opt/g b/lib/systemd/system/greenboost-swap.service").read_text()
    assert 'ExecStop="/opt/g b/bin/greenboost" swap off' in unit
    args = ("swap", "serve", "--socket", "s", "--gpu", 15)
    assert "no GPU 15" in run(root / "opt/g b/bin/greenboost", *args, shim=False).stderr
    subprocess.run([*make, "uninstall"], check=True)
    assert [path for path in root.rglob("*") if not path.is_dir()] == []


@needs_server
@pytest.mark.sim_only
def test_the_benchmark_runs(run: Runner) -> None:
    result = run(
        shutil.which("make"), "-sC", TOP, f"BUILD={BUILD}", "bench-swap", "SWAP_MIB=8", shim=False
    )
    assert "written and read back" in result.ok().stdout
    assert result.stdout.count("\n| ") == 6
