"""--report auto where no dry run is seen, sections and the off switch.

scenarios/report.c plays each program, with ggml linked in.
"""

import os
import shutil
from pathlib import Path

import pytest

from bench import architectures, shapes
from bench.outline import write_outline
from bench.shapes import Experts, Heads, Model, Type
from tests.harness import MIB, Result, Runner
from tests.test_host import GIB, with_memory, without_pool

pytestmark = [pytest.mark.builds("asan"), pytest.mark.sim_only]
# A sanitized shim cannot be loaded into the system's programs.
under_a_shell = pytest.mark.builds("release")

CARD = 2048 * MIB
RAM = 1536 * MIB
SLOW = {"GREENBOOST_LINK_SPEED": 12, "GREENBOOST_RAM_SPEED": 45}
FAST = {"GREENBOOST_LINK_SPEED": 50, "GREENBOOST_RAM_SPEED": 20}
NO_DISK = {"GREENBOOST_DISK_SIZE": 0}
CANNOT_REGISTER = {"SIM_FAIL_CALL": "cuMemHostRegister_v2", "SIM_FAIL_AT": "1+"}
MEASURED = dict.fromkeys(SLOW)
DENSE = "-m dense -c 512"


@pytest.fixture(scope="module")
def models(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Three of about 2.5 GiB, and one that fits."""
    top = tmp_path_factory.mktemp("models")
    heads = Heads(16, 2, 128)
    for name, layers in (("dense", 76), ("small", 8)):
        model = shapes.qwen3(Model(name, "qwen3", 2048), layers, heads, 8192, 8192)
        write_outline(model, top / name)
    layers = [(Type.Q8_0,) * 3] * 20
    moe = shapes.qwen3moe(Model("moe", "qwen3moe", 1024), layers, heads, Experts(64, 4, 512), 8192)
    write_outline(moe, top / "moe")
    lumpy = Model("lumpy", "qwen3moe", 1024)
    layers = [(Type.Q2_K, Type.Q2_K, Type.F32)] * 8
    write_outline(shapes.qwen3moe(lumpy, layers, heads, Experts(128, 4, 512), 8192), top / "lumpy")
    return top


class Machine:
    def __init__(self, run: Runner) -> None:
        self.run = run

    def install(self, name: str, source: str | Path | None = None) -> Path:
        path = self.run.home / name
        if not path.exists():
            shutil.copy(source or self.run.path("scenarios/report"), path)
        return path

    def configure(self, text: str) -> None:
        (self.run.home / "config").mkdir(exist_ok=True)
        (self.run.home / "config/greenboost.conf").write_text(text)

    def __call__(self, line: str, **env: object) -> Result:
        name, *args = line.split()
        env = {"SIM_VRAM": "2G", "GREENBOOST_RAM": "1.5G"} | NO_DISK | SLOW | env
        return self.run(self.install(name), *args, env=env).ok()

    def under(self, parent: str, line: str, script: str = "serve", **env: object) -> Result:
        """As the child of a shell that has another name."""
        self.install(parent, "/bin/sh")
        self.install(line.split()[0])
        (self.run.home / script).parent.mkdir(exist_ok=True)
        (self.run.home / script).write_text(f"./{line}; exit $?")
        return self(f"{parent} {script}", OLLAMA_CONTEXT_LENGTH=512, **env)


@pytest.fixture
def machine(run: Runner, models: Path) -> Machine:
    for model in models.iterdir():
        (run.home / model.name).symlink_to(model)
    return Machine(run)


def sizes(result: Result) -> list[int]:
    return [int(word) for word in result.stdout.split()]


def told(result: Result) -> str:
    avail, total = sizes(result)
    if total == CARD + RAM:
        return "all"
    return "real" if avail == total == CARD else "other"


def test_a_slow_link_leaves_a_dense_model_to_the_engine(machine: Machine) -> None:
    result = machine(f"llama-server {DENSE}")
    alone = machine(f"llama-server {DENSE}", LD_PRELOAD=None)
    # With any less than the driver's own figures, llama.cpp would be slower than without the shim.
    assert sizes(result) == sizes(alone)
    [line] = result.messages
    assert "reporting the real size: the engine's own offload should decode" in line
    assert told(machine(f"llama-server {DENSE}", GREENBOOST_REPORT="all")) == "all"


def test_where_greenboost_should_win_it_says_nothing(machine: Machine) -> None:
    for result in (
        machine(f"llama-server {DENSE}", **FAST),
        machine("llama-cli --model moe --ctx_size 512", GREENBOOST_LINK_SPEED=24),
    ):
        assert (told(result), result.stderr) == ("all", "")


def test_the_choice_waits_for_a_free_descriptor(machine: Machine) -> None:
    assert told(machine(f"llama-server {DENSE}", SHORT=1)) == "real"


@pytest.mark.builds("release")
def test_the_choice_can_be_made_on_a_small_stack(machine: Machine) -> None:
    env = {"TEST_STACK": 24 * 1024, "GREENBOOST_LINK_SPEED": None, "GREENBOOST_RAM_SPEED": 200}
    assert "own offload" in machine("llama-server -hf a/b -c 512", OPEN="dense", **env).stderr


def test_it_agrees_with_plan(machine: Machine) -> None:
    machine.install("greenboost", machine.run.tool)
    seen = set()
    for link in (8, 12, 16, 24):
        plan = machine("greenboost plan dense --context 512", GREENBOOST_LINK_SPEED=link).stdout
        size = told(machine(f"llama-server {DENSE}", GREENBOOST_LINK_SPEED=link))
        assert size == ("real" if "stands aside" in plan else "all")
        seen.add(size)
    assert seen == {"real", "all"}


@pytest.mark.parametrize(
    ("line", "env", "size", "words"),
    [
        ("llama-server", {"LLAMA_ARG_MODEL": "dense"}, "real", "own offload"),
        (f"llama serve {DENSE} -ngl auto", {}, "real", "own offload"),
        (f"llama-server {DENSE} -ngl 99", {}, "all", "leave out -ngl"),
        (f"llama-server {DENSE}", {"LLAMA_ARG_N_GPU_LAYERS": "all"}, "all", "leave out -ngl"),
        (f"llama-server {DENSE} --fit off", {}, "all", "leave out -ngl"),
        (f"llama-server {DENSE} -ngl 77", FAST, "all", ""),
        (f"llama-server {DENSE} -ngl 76", FAST, "real", ""),
        ("llama-server -m moe -ngl 99 --n-cpu-moe 12", FAST, "real", ""),
        ("llama-server -m moe -ot exps=CPU", FAST, "real", ""),
        ("llama-server -m small -c 512", {}, "all", ""),
        ("llama-server -m small", {}, "real", ""),
        ("llama-server -m small -c 512 --mmproj dense", FAST, "real", "do not fit"),
        (f"llama-server {DENSE} --mmproj dense", FAST, "all", ""),
        (f"llama-server {DENSE} --spec-draft-model ./dense", FAST, "real", "do not fit"),
        ("llama-server -m dense -c 0", FAST, "real", "do not fit"),
        ("llama-server -m dense -c 16384", FAST, "real", "do not fit"),
        ("llama-server -m dense -c 16384 -ctk q4_0 -ctv q4_0", FAST, "all", ""),
        ("llama-server -hf user/model -c 512", {"OPEN": "dense:dense"}, "real", "own offload"),
        ("llama-server -hf user/model -c 512", FAST | {"OPEN": "dense"}, "all", ""),
        ("llama-server -hf user/model", FAST | {"OPEN": "dense:small"}, "real", "2 files were"),
        ("llama-server -m absent", {}, "real", "absent: No such file"),
        ("llama-server -m llama-server", {}, "real", "not a GGUF file"),
        (f"llama server {DENSE}", {}, "real", "own offload"),
        (f"llama completion {DENSE}", {}, "real", "own offload"),
        (f"llama-server-cuda {DENSE}", {}, "real", "own offload"),
        (f"llama-server {DENSE} -ts 1,1", {}, "all", "leave out -ngl"),
        (f"llama-server {DENSE} -np 8", {}, "all", ""),
        (
            f"llama-server {DENSE} --spec-type draft-mtp --spec-draft-n-max 7",
            {},
            "all",
            "",
        ),
        (
            f"llama-server {DENSE} --spec-type ngram-mod",
            {},
            "real",
            "own offload",
        ),
        ("llama-server -m moe --moe-cache-mib 500", FAST, "real", ""),
        (f"llama-server {DENSE} --rerank", {}, "all", ""),
        (f"llama-server {DENSE}", {"GREENBOOST_PEER": 1, "SIM_GPUS": 2}, "other", ""),
        ("llama-server -m", {}, "all", ""),
        ("llama-server --list-devices", {}, "all", ""),
        (f"llama-server {DENSE} --embeddings", {}, "all", ""),
        (f"llama-bench {DENSE}", {}, "all", ""),
        (f"llama-server {DENSE}", {"SIM_GPUS": 2}, "all", ""),
        (f"llama-server {DENSE} -sm none", {"SIM_GPUS": 2}, "real", "own offload"),
        (f"llama-server {DENSE}", {"SIM_GPUS": 4}, "real", ""),
        ("ollama runner --model dense", {}, "all", "use --report real"),
        ("ollama runner --ollama-engine --port 1", {}, "all", ""),
        ("ollama gpu-discover", {}, "real", ""),
        ("vllm serve", {}, "real", "vLLM takes all"),
        ("vllm serve", {"GREENBOOST_REPORT": "all"}, "all", ""),
    ],
)
def test_command_lines(machine: Machine, line: str, env: dict, size: str, words: str) -> None:
    result = machine(line, **env)
    assert (told(result), len(result.messages)) == (size, bool(words)), result.stderr
    assert words in result.stderr


@pytest.mark.parametrize(
    ("text", "line", "env", "size"),
    [
        ("m = dense\nctx-size=512 ; short\r\n", "", {}, "all"),
        ("[*]\nmodel = dense\nc = 512\nn-gpu-layers = 9", "", {}, "real"),
        ("LLAMA_ARG_N_GPU_LAYERS = 9", DENSE, {}, "real"),
        ("cpu-moe = true", "-m moe -c 512", {}, "real"),
        ("[other]\nngl = 9\n[default]\n# ngl = 9", DENSE, {}, "all"),
        ("ngl = 99\n[*]\nngl = 9", DENSE, {}, "all"),
        ("ngl = 9", DENSE, {"LLAMA_ARG_N_GPU_LAYERS": 99}, "all"),
        ("ngl = 9", f"{DENSE} -ngl 99", {}, "all"),
        ("c = 16384", "-m dense", {}, "real"),
        ("; settings\r[*]\rc = 16384\r", "-m dense", {}, "real"),
    ],
)
def test_llama_cpps_config_file(
    machine: Machine, text: str, line: str, env: dict, size: str
) -> None:
    (machine.run.home / "config/llama.cpp").mkdir(parents=True)
    (machine.run.home / "config/llama.cpp/config.ini").write_text(text)
    assert told(machine(f"llama-server {line}", **FAST, **env)) == size


def on_disk(machine: Machine, line: str, speed: float = 3, **env: object) -> Result:
    disk = {"GREENBOOST_DISK_SIZE": None, "GREENBOOST_DISK_SPEED": speed, "GREENBOOST_LOG": "info"}
    return machine(line, **{"GREENBOOST_RAM": "600M"} | FAST | disk | env)


def test_a_model_that_is_too_large_for_ram_stays_in_its_file(machine: Machine) -> None:
    result = on_disk(machine, "llama-server -m moe -c 512", SIM_VRAM="1G")
    assert sizes(result)[0] > (machine.run.home / "moe").stat().st_size + 1024 * MIB
    assert "of the model on disk" in result.stderr
    assert "real size" not in result.stderr


@pytest.mark.parametrize(
    ("line", "speed", "env", "words"),
    [
        # llama.cpp's share fits in RAM, so only GreenBoost would wait for the disk.
        ("llama-server -m moe -c 512", 0.1, {}, "of the model on disk"),
        ("llama-server -m moe -c 512", 3, {"GREENBOOST_DISK_SIZE": "1G"}, "do not fit"),
        ("llama-server -m moe -c 512", 3, {"GREENBOOST_ACCEL": "off"}, "do not fit"),
        ("llama-server -m moe -c 512", 3, {"GREENBOOST_RAM": "100M"}, "do not fit"),
        ("llama-server -m dense -c 0", 3, {}, "do not fit"),
        # Its experts are too large for the buffers through which the disk is read.
        ("llama-server -m lumpy -c 512", 3, {"GREENBOOST_RAM": "1G"}, "do not fit"),
        ("llama-server -m moe -c 512", 3, CANNOT_REGISTER, "do not fit"),
    ],
)
def test_unless_that_would_be_slower_or_cannot_be(
    machine: Machine, line: str, speed: float, env: dict, words: str
) -> None:
    said = on_disk(machine, line, speed, SIM_VRAM="1G", **env).stderr
    assert "reporting the real size" in said
    assert words in said


@without_pool
@under_a_shell
def test_and_then_no_ram_is_kept_for_a_prompt_cache(machine: Machine) -> None:
    program = [*with_memory(machine.run, 4 * GIB, 1536 * MIB), machine.install("llama-server")]
    env = FAST | {"SIM_VRAM": "1G", "GREENBOOST_DISK_SPEED": 3}
    usual, with_none = (
        machine.run(*program, "-m", "moe", "-c", 512, *flags, env=env).ok()
        for flags in ([], ["--cache-ram", 0])
    )
    assert sizes(usual) == sizes(with_none)
    assert sizes(usual)[1] > 3 * GIB


def test_without_a_context_it_is_offered_little_more_than_the_model(machine: Machine) -> None:
    avail, total = sizes(machine("llama-server -m dense", GREENBOOST_RAM="1T", **FAST))
    model = (machine.run.home / "dense").stat().st_size
    assert model + 1024 * MIB < avail <= total < model + 2560 * MIB


def test_gpus_that_llama_cpp_leaves_out_do_not_count(machine: Machine) -> None:
    line, env = "llama-server -m dense -dev CUDA0,CUDA1", {"SIM_VRAM": "1.25G"} | FAST
    assert sizes(machine(line, SIM_GPUS=3, **env)) == sizes(machine(line, SIM_GPUS=2, **env))


def test_standing_aside_keeps_the_limits_that_were_given(machine: Machine) -> None:
    assert sizes(machine(f"llama-server {DENSE}", GREENBOOST_VRAM="1.5G"))[1] == 1536 * MIB
    assert sizes(machine(f"llama-server {DENSE}", GREENBOOST_HEADROOM="512M"))[0] < 1536 * MIB


def test_spilling_remains_as_a_safety_net(machine: Machine) -> None:
    result = machine("vllm", SIM_VRAM="64M", ALLOCATE=96 * MIB)
    assert sizes(result)[1] == 64 * MIB
    assert result.stats["peak_bytes"]["ram"] >= 32 * MIB


@pytest.mark.parametrize(("size", "kept"), [(176, False), (224, True)])
def test_what_outgrows_the_card_leaves_the_usual_headroom(
    machine: Machine, size: int, kept: bool
) -> None:
    """That is 16 MiB of this card, and 6 MiB when standing aside."""
    result = machine("llama-server -m moe --n-cpu-moe 1", SIM_VRAM="192M", ALLOCATE=size * MIB)
    peaks = result.stats["peak_bytes"]
    assert (peaks["vram"] <= (192 - 16 - 4) * MIB, peaks["ram"] > 0) == (kept, kept)


@pytest.mark.parametrize("way", ["ALLOCATE", "CREATE"])
def test_standing_aside_refuses_nothing_that_the_driver_would_give(
    machine: Machine, way: str
) -> None:
    """As when the program's own pinned RAM has taken the budget."""
    line = "llama-server -m moe --n-cpu-moe 1"
    result = machine(line, SIM_VRAM="64M", GREENBOOST_RAM=0, **{way: 64 * MIB})
    assert (result.stats["peak_bytes"]["vram"], result.stderr) == (64 * MIB, "")


def without_text(machine: Machine, text: bytes) -> None:
    program = machine.install("llama-server")
    program.write_bytes(program.read_bytes().replace(text + b"\0", text.lower() + b"\0"))


def test_a_build_without_fit_is_only_advised(machine: Machine) -> None:
    without_text(machine, b"LLAMA_ARG_FIT")
    result = machine(f"llama-server {DENSE}")
    assert told(result) == "all"
    assert "a lower -ngl" in result.stderr


@pytest.mark.parametrize("odd", ["none", "older", "newer", "late"])
@pytest.mark.parametrize("report", ["auto", "all"])
def test_a_static_build_is_given_the_fast_path(machine: Machine, odd: str, report: str) -> None:
    result = machine("llama serve -m moe -c 512", ODD=odd, GREENBOOST_REPORT=report, **FAST)
    assert (told(result), result.stderr) == ("all", "")


@pytest.mark.parametrize(
    "odd", ["unregistered", "other-type", "other-shapes", "other-backend", "other-tensors"]
)
def test_a_static_build_that_is_not_understood_keeps_its_offload_from_the_first_run(
    machine: Machine, odd: str
) -> None:
    result = machine("llama serve -m moe -c 512", ODD=odd, OPEN="moe", **FAST)
    assert (told(result), len(result.messages)) == ("real", 1)
    assert "not recognised" in result.stderr


@pytest.mark.parametrize("foreign", [False, True])
def test_a_ggml_that_is_not_understood_gets_the_real_size_and_one_line(
    machine: Machine, foreign: bool
) -> None:
    run, library = machine.run, {}
    without_text(machine, b"FLASH_ATTN_EXT")
    if foreign:
        library = {"GLOBAL_LIBRARY": run.path("libs/foreign_ggml.so")}
    for more, env, size in (
        ("moe", FAST, "real"),
        ("moe -ngl 99 --fit", FAST, "real"),
        ("moe -ot exps=CPU", FAST, "real"),
        ("small", FAST, "real"),
        ("moe", {"GREENBOOST_REPORT": "all"}, "all"),
    ):
        result = machine(f"llama-server -c 512 -m {more}", **env, **library)
        assert (told(result), len(result.messages)) == (size, 1)
        assert "not recognised" in result.stderr
        assert ("ik_llama.cpp" in result.stderr) == foreign
    machine.install("llama-sweep-bench", run.home / "llama-server")
    assert told(machine("llama-sweep-bench", **library)) == ("real" if foreign else "all")


@pytest.mark.builds("release")
def test_only_a_build_on_which_the_fast_path_failed_keeps_its_offload(machine: Machine) -> None:
    run, line = machine.run, "llama-server -m moe -c 512"
    library = machine.install("libggml-cuda.so", run.path("libs/libc10_cuda.so"))
    env = {"GREENBOOST_VRAM": "96M", "LD_PRELOAD": f"{run.shim} {library}"}

    run("accel/probation", "honest", "moe", "live", env=env).ok()
    assert told(machine(line, LIBRARY=library, **FAST)) == "all"

    assert "failed probation" in run("accel/probation", "peeks", "moe", "live", env=env).ok().stderr
    result = machine(line, LIBRARY=library, **FAST)
    assert told(result) == "real"
    assert "has failed on this build" in result.stderr

    os.utime(library, (1, 1))
    assert told(machine(line, LIBRARY=library, **FAST)) == "all"


def test_vllm_is_known_by_its_library(machine: Machine) -> None:
    (machine.run.home / "vllm").mkdir()
    library = machine.install("vllm/_C.abi3.so", machine.run.path("libs/libc10_cuda.so"))
    assert told(machine("script", LIBRARY=library)) == "real"


@under_a_shell
def test_ollamas_probes_see_the_card_and_its_runners_decide(machine: Machine) -> None:
    assert told(machine.under("ollama", "llama-server --list-devices", **FAST)) == "real"
    assert told(machine.under("ollama", "llama-server --model dense -c 512", **FAST)) == "all"


@under_a_shell
def test_comfyui_and_its_children(machine: Machine) -> None:
    assert told(machine.under("python3", "worker", "ui/main.py")) == "all"
    (machine.run.home / "ui/comfy").mkdir()
    (machine.run.home / "ui/comfy/model_management.py").touch()
    result = machine.under("python3", "worker", "ui/main.py")
    assert told(result) == "real"
    assert "ComfyUI" in result.stderr
    machine.configure("[program ComfyUI]\nreport = all\n")
    assert told(machine.under("python3", "worker", "ui/main.py")) == "all"


def test_comfyui_gets_its_errors_unless_it_is_given_ram(machine: Machine) -> None:
    env = {"SIM_VRAM": "64M", "ALLOCATE": 96 * MIB}
    result = machine.run(machine.install("comfyui"), env=env)
    assert result.status
    assert "cuMemAlloc" in result.stderr
    assert result.stderr.count("greenboost: ") == 1
    assert machine("comfyui", **env).stats["peak_bytes"]["ram"] >= 32 * MIB


@under_a_shell
def test_a_section_reaches_children_and_a_later_one_beats_it(machine: Machine) -> None:
    machine.configure("[program launcher]\nenable = off\n[program keen]\nenable = on\n")
    assert told(machine.under("launcher", "game")) == "real"
    assert told(machine.under("launcher", "keen")) == "all"
    assert told(machine("game")) == "all"
    assert told(machine.under("launcher", "game", GREENBOOST_ENABLE="on")) == "all"


def test_off_is_as_without_the_shim(machine: Machine) -> None:
    machine.configure("vram = 32M\nlog = debug\n[program game]\nenable = off\n")
    result = machine("game", ALLOCATE=64 * MIB)
    assert result.stdout == machine("game", LD_PRELOAD=None).stdout
    assert (result.stderr, result.stats) == ("", None)
    assert not list(machine.run.home.glob("ledger*"))


def test_speeds_are_measured_once_and_only_if_needed(machine: Machine) -> None:
    cache = machine.run.home / ".cache/greenboost"
    machine("llama-server -m small -c 512", **MEASURED)
    machine(f"llama-server {DENSE}")
    assert not cache.exists()

    machine(f"llama-server {DENSE}", GREENBOOST_LINK_SPEED=None)
    [memo] = cache.iterdir()
    head, _, rest = memo.read_text().partition("link ")
    assert int(rest.split()[0]) == pytest.approx(25e9, rel=0.01)
    for link, size in ((12e9, "real"), (90e9, "all")):
        memo.write_text(f"{head}link {link:.0f}\nfetch 0\nram 45000000000\n")
        assert told(machine(f"llama-server {DENSE}", **MEASURED)) == size


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_root_leaves_nothing_in_another_users_home(machine: Machine) -> None:
    home = machine.run.home / "other"
    home.mkdir()
    os.chown(home, 1, 1)
    for env in ({"HOME": home}, {"XDG_CACHE_HOME": home / "cache"}):
        result = machine(f"llama-server {DENSE}", GREENBOOST_LINK_SPEED=None, **env)
        assert (result.stderr, list(home.iterdir())) == ("", [])


@pytest.mark.builds("release")
@without_pool
def test_the_budget_leaves_room_for_checkpoints_too(run: Runner) -> None:
    model = architectures.qwen35moe(Model("m", "qwen35moe", 2048), 40, Experts(8, 2, 512), 64)
    (run.home / "llama-server").symlink_to(run.path("scenarios/report"))
    program = [
        *with_memory(run, 40 * GIB, 30 * GIB),
        run.home / "llama-server",
        "-ngl",
        99,
        "-c",
        512,
    ]
    program += ["-m", write_outline(model, run.home / "model"), "--cache-ram", 4096]
    env = {"GREENBOOST_LINK_SPEED": 24, "GREENBOOST_RAM_SPEED": 45}
    none, usual = (
        int(run(*program, *flags, env=env).ok().stdout.split()[1]) for flags in (["-ctxcp", 0], [])
    )
    assert none - usual == pytest.approx(1.96 * GIB, rel=0.01)
