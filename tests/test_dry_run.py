"""--report auto, plan and compare with a real llama-server, on the simulated driver."""

import json
import os
import re
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pytest
from gguf import GGUFReader, GGUFWriter

from bench import architectures, passage, plan_cases, shapes
from bench.catalogue import QWEN3_ROUTING
from bench.child import Spawner
from bench.llama_server import serving
from bench.report import Result as BenchResult
from bench.shapes import Experts, Heads, Model, Type
from bench.shim import wrap
from bench.verdict_cases import LINES, Line, show_comparison, try_line
from bench.weights import read_weights
from bench.writer import padded, write_header, write_model
from tests.harness import MIB, Result, Runner
from tests.holding import started
from tests.real_llama import server_in
from tests.test_host import GIB, with_memory, without_pool

pytestmark = [pytest.mark.builds("release"), pytest.mark.sim_only]

WORDS = 256
HEADS = Heads(16, 4, 128)
EXPERTS = Experts(16, 4, 512)
Q4 = (Type.Q4_K,) * 3
# The dense model is the engine's with the first, and GreenBoost's with the second.
SLOW = {"GREENBOOST_LINK_SPEED": 24, "GREENBOOST_RAM_SPEED": 90}
FAST = {"GREENBOOST_LINK_SPEED": 50, "GREENBOOST_RAM_SPEED": 20}
MACHINE = {"SIM_VRAM": "4G", "GREENBOOST_RAM": "6G", "GREENBOOST_DISK_SIZE": 0, "CARD_STOPS": 1}
WITH_DISK = {"GREENBOOST_DISK_SIZE": None, "GREENBOOST_DISK_SPEED": 50, "GREENBOOST_RAM": "1.5G"}
WITH_DISK |= {"SIM_VRAM": "3.5G"}


def plain(architecture: str, layers: int, norms: str = "", **metadata: int) -> Model:
    """With the tensors of llama's layers. `norms` are names, each with its length."""
    model = Model(architecture, architecture, 2048)
    shapes.begin(model, layers, HEADS, WORDS)
    model.metadata |= {"feed_forward_length": 4096}
    model.metadata |= {name.replace("__", "."): value for name, value in metadata.items()}
    shapes.output(model, Type.Q4_K)
    for layer in (f"blk.{index}" for index in range(layers)):
        shapes.attention(model, layer, Type.Q4_K, HEADS)
        shapes.feed_forward(model, layer + ".ffn_{}", Q4, 4096)
        for name, length in re.findall(r"(\w+) (\d+)", f"ffn_norm 2048 {norms}"):
            model.norm(f"{layer}.{name}", int(length))
    return model


def without(model: Model, *names: str) -> Model:
    model.tensors = [t for t in model.tensors if t.name.split(".")[-2] not in names]
    return model


def llama4() -> Model:
    model = plain("llama4", 8, interleave_moe_layer_step=1)
    shapes.declare_experts(model, EXPERTS)
    for layer in (f"blk.{index}" for index in range(8)):
        shapes.routed_experts(model, layer, Q4, EXPERTS)
        shapes.feed_forward(model, layer + ".ffn_{}_shexp", Q4, EXPERTS.length)
    return without(model, "ffn_gate", "ffn_up", "ffn_down")


AFTER = "post_attention_norm 2048 post_ffw_norm 2048"
FAMILIES = {
    "llama": plain("llama", 4),
    "llama4": llama4(),
    "gemma3": plain(
        "gemma3", 12, f"attn_q_norm 128 attn_k_norm 128 {AFTER}", attention__sliding_window=1024
    ),
    "olmo2": without(
        plain(
            "olmo2", 8, f"attn_q_norm 2048 attn_k_norm 512 {AFTER}", attention__sliding_window=4096
        ),
        "attn_norm",
        "ffn_norm",
    ),
    "gemma4": architectures.gemma4(Model("g", "gemma4", 2816), [1] * 5 + [0], EXPERTS, WORDS),
    "gpt-oss": architectures.gpt_oss(
        Model("g", "gpt-oss", 2880), 4, Heads(16, 2, 64), Experts(16, 2, 2880), WORDS
    ),
    "deepseek2": architectures.deepseek2(Model("d", "deepseek2", 2048), 4, EXPERTS, WORDS),
    "qwen35moe": architectures.qwen35moe(Model("q", "qwen35moe", 2048), 8, EXPERTS, WORDS),
    # These two have about 5 GiB.
    "dense": shapes.qwen3(Model("d", "qwen3", 4096), 24, HEADS, 28672, WORDS),
    "moe": shapes.qwen3moe(
        Model("m", "qwen3moe", 2048), [(Type.Q8_0,) * 3] * 8, HEADS, Experts(128, 8, 768), WORDS
    ),
    "small": shapes.qwen3(Model("s", "qwen3", 2048), 8, HEADS, 8192, WORDS),
}


@pytest.fixture(scope="module")
def prefix(tmp_path_factory: pytest.TempPathFactory) -> Path:
    top = tmp_path_factory.mktemp("llama")
    server_in(top)
    for name, model in FAMILIES.items():
        write_header(model, top / name)
        data = sum(padded(tensor.size) for tensor in model.tensors)
        os.truncate(top / name, padded((top / name).stat().st_size) + data)
    return top


class Llama:
    def __init__(self, run: Runner, prefix: Path) -> None:
        self.run, self.server = run, prefix / "bin/llama-server"
        for name in FAMILIES:
            (run.home / name).symlink_to(prefix / name)

    def __call__(self, command: str, line: str, **env: object) -> Result:
        words = [*command.split(), "--", self.server, *line.split()]
        env = MACHINE | SLOW | {"TMPDIR": self.run.home} | env
        return self.run(self.run.tool, *words, env=env, shim=False)

    def plan(self, line: str, **env: object) -> Any:
        return json.loads(self("plan --json", line, **env).ok().stdout)

    def load(self, line: str, **env: object) -> tuple[int, str]:
        """The weights that it puts on the GPU, and what the shim said."""
        (self.run.home / "server.sock").unlink(missing_ok=True)
        result = self("run --log info", f"{line} --host server.sock --direct-io", **env).ok()
        said = [line for line in result.messages if line.startswith("greenboost: ")]
        return int(result.stdout.partition("allocates ")[2] or 0), "\n".join(said)


@pytest.fixture
def llama(run: Runner, prefix: Path) -> Llama:
    return Llama(run, prefix)


def on_gpu(name: str) -> int:
    return sum(t.size for t in FAMILIES[name].tensors if t.name != "token_embd.weight")


@pytest.mark.parametrize(
    ("line", "env", "aside", "whole", "words"),
    [
        ("-m small -c 512", {}, False, True, ""),
        ("-m small", {}, True, True, "can fit the model in VRAM"),
        ("-m dense -c 512", {}, True, False, "own offload should decode"),
        ("-m dense", {}, True, False, "own offload should decode"),
        ("-m dense -c 512", FAST, False, True, ""),
        ("-m dense", FAST, False, True, "for a context of about"),
        ("-m dense --fit-target 3000", FAST, False, True, "for a context of about"),
        ("-m dense -md small", FAST, False, True, "for a context of about"),
        ("-m dense -c 65536", {}, False, True, ""),
        ("-m dense -c 4096 -np 16", {}, False, True, ""),
        ("-m dense -c 512 -ngl 99", {}, False, True, "leave out -ngl"),
        ("-m dense -c 512 --fit off", {}, False, True, "leave out -ngl"),
        ("-m dense -c 512 -ngl 24", FAST, True, False, "on the CPU"),
        ("-m dense -c 512 -ngl 24 --fit off", FAST, True, False, "on the CPU"),
        ("-m dense -c 512", FAST | {"LLAMA_ARG_KV_OFFLOAD": "false"}, True, False, "on the CPU"),
        ("-m dense -c 131072", FAST, True, False, "do not fit"),
        ("-m dense -c 131072 -ctk q4_0 -ctv q4_0", FAST, False, True, ""),
        ("-m dense -c 65536 -md small", FAST | {"GREENBOOST_RAM": "4.5G"}, True, False, "not fit"),
        ("-m moe", {}, False, True, "for a context of about"),
        ("-m moe", FAST | WITH_DISK, False, True, "of the model on disk"),
        ("-m moe", WITH_DISK | {"GREENBOOST_DISK_SPEED": 0.01}, True, False, "the model on disk"),
        ("-m moe", {"LLAMA_ARG_N_CPU_MOE": 1}, True, False, "on the CPU"),
        ("-m moe -ot blk.3.ffn_up_exps=CPU", {}, True, False, "on the CPU"),
        ("-m moe -c 512 -ot nothing=CPU", {}, False, True, ""),
    ],
)
def test_run_and_plan_give_the_same_verdict(
    llama: Llama, line: str, env: dict[str, object], aside: bool, whole: bool, words: str
) -> None:
    placed, said = llama.load(line, **env)
    assert ("reporting the real size" in said, words in said) == (aside, True), said
    assert (placed >= on_gpu(line.split()[1])) == whole
    assert ("by llama.cpp's dry run" in said) == ("--fit off" not in line)
    assert llama.plan(line, **env)["stands_aside"] == aside


def test_the_header_stands_in_for_a_dry_run_that_shows_no_layers(llama: Llama) -> None:
    found = llama.plan("-m dense -c 512 -ngl 1", **FAST)
    assert (found["sizes"]["from"], found["stands_aside"], found["usual"]) == ("header", True, None)


def test_standing_aside_places_as_without_the_shim(llama: Llama) -> None:
    alone, _ = llama.load("-m dense", GREENBOOST_ENABLE="off")
    assert llama.load("-m dense")[0] == alone > 0


def test_a_downloaded_model_in_parts_is_judged_as_a_file_is(llama: Llama) -> None:
    """Hugging Face's cache holds links to files that are named by their digests."""
    repository = llama.run.home / "hub/models--someone--big-GGUF"
    snapshot = repository / "snapshots" / ("c" * 40)
    for directory in (snapshot, repository / "blobs", repository / "refs"):
        directory.mkdir(parents=True)
    (repository / "refs/main").write_text(snapshot.name)
    whole = GGUFReader(llama.run.home / "moe")
    writer = GGUFWriter(snapshot / "big-Q8_0.gguf", "qwen3moe", split_max_tensors=60)
    for name, field in whole.fields.items():
        if not name.startswith(("GGUF.", "general.architecture")):
            writer.add_key_value(name, field.contents(), *field.types)
    for t in whole.tensors:
        writer.add_tensor_info(t.name, t.data.shape, t.data.dtype, t.n_bytes, t.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    for number, part in enumerate(sorted(snapshot.iterdir())):
        os.truncate(part, FAMILIES["moe"].size)
        part.symlink_to(part.rename(repository / "blobs" / (str(number) * 64)))

    env = {"HF_HUB_CACHE": llama.run.home / "hub", "LLAMA_CACHE": llama.run.home / "hub"}
    line = "-hf someone/big-GGUF:Q8_0 --offline -c 512"
    placed, said = llama.load(line, **env)
    assert number == 1
    assert (placed, said) == llama.load("-m moe -c 512")
    assert placed >= on_gpu("moe")
    said = llama.load(line, **env | FAST | WITH_DISK)[1]
    assert "of the model on disk" in said
    assert llama.load(f"{line} --fit off", **env) == llama.load("-m moe -c 512 --fit off")


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("sequences", [1, 4])
def test_the_estimate_from_a_header_is_what_llama_cpp_needs(
    llama: Llama, name: str, sequences: int
) -> None:
    seen = llama.plan(f"-m {name} -c 65536 -np {sequences}")
    line = f"plan --json {name} -c 64k --sequences {sequences}"
    guessed = json.loads(
        llama.run(llama.run.tool, *line.split(), env=MACHINE | SLOW, shim=False).ok().stdout
    )
    assert (seen["sizes"]["from"], guessed["sizes"]["from"]) == ("engine", "header")
    for size in ("context", "weights", "kv"):
        assert guessed["sizes"][size] == pytest.approx(seen["sizes"][size], rel=0.002), size
    for count in ("layers", "experts", "experts_used"):
        assert guessed["model"][count] == seen["model"][count]


@pytest.mark.parametrize("line", ["-m qwen35moe -c 8192", "-m gemma3 -c 32768 -ub 2048 -ctk q8_0"])
def test_plans_sizes_are_those_that_the_engine_prints(llama: Llama, line: str) -> None:
    log = llama("run", f"{line} --host server.sock -lv 4 --direct-io").ok().stderr
    printed = re.search(r"CUDA0.*= *(\d+) \+ *(\d+) \+ *(\d+)\)", log)
    assert printed, log
    sizes = llama.plan(line)["sizes"]
    assert [sizes[name] // MIB for name in ("weights", "kv", "compute")] == [
        *map(int, printed.groups())
    ]


def test_checkpoints_are_left_room_for(llama: Llama) -> None:
    said = llama.load("-m qwen35moe -c 8192 -np 2")[1]
    # Six recurrent layers, each with a state and three inputs of its convolution, in floats.
    state = 6 * 4 * (128 * 4096 + 3 * 8192)
    assert f"room for {2 * 32 * state / MIB:.1f} MiB of checkpoints" in said
    assert "checkpoints" not in llama.load("-m qwen35moe -c 8192 --ctx-checkpoints 0")[1]
    assert "checkpoints" not in llama.load("-m small -c 8192")[1]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("-m absent", "ended without sizing a model"),
        ("-m moe --no-such-flag", "invalid argument: --no-such-flag"),
        ("-m moe --embeddings", "not a llama.cpp that generates text"),
        ("--offline", "it needs a model"),
    ],
)
def test_plan_says_why_the_engine_gave_no_sizes(llama: Llama, line: str, words: str) -> None:
    result = llama("plan", line)
    assert (result.status, result.stdout) == (1, "")
    assert words in result.stderr
    assert not list(llama.run.home.glob("greenboost-*"))


def tiny(run: Runner) -> Path:
    """Of 110 MiB, with weights, so that it can run."""
    model = Model("m", "qwen3moe", 256)
    shapes.qwen3moe(model, [Q4] * 2, Heads(2, 1, 128), Experts(256, 2, 512), WORDS)
    write_model(model, run.home / "tiny")
    return run.home / "tiny"


@pytest.fixture
def rig(llama: Llama, monkeypatch: pytest.MonkeyPatch) -> Any:
    run = llama.run
    monkeypatch.setattr(os, "environ", run.environment())
    return SimpleNamespace(
        scratch=run.home,
        greenboost=run.tool,
        spawner=Spawner(60, quiet=True),
        llama=SimpleNamespace(programs=llama.server.parent, require_vector_cpu=lambda: None),
        card=SimpleNamespace(held_except=nullcontext),
        under_shim=lambda command, settings: (
            wrap(command, settings, run.directory, run.home / "stats"),
            run.home / "stats",
        ),
    )


@pytest.mark.parametrize("line", [LINES[2], LINES[7]], ids=str)
def test_the_benchmarks_lines_load_and_answer(llama: Llama, rig: Any, line: Line) -> None:
    assert try_line(rig, tiny(llama.run), 96 * MIB, 0, line) == []


def with_a_story(run: Runner) -> Path:
    model = Model("m", "qwen3moe", 256, QWEN3_ROUTING)
    shapes.qwen3moe(model, [Q4], Heads(2, 1, 128), Experts(8, 2, 256), shapes.STORY + 1)
    model.metadata["context_length"] = 1024
    write_model(model, run.home / "story")
    return run.home / "story"


def test_compares_text_is_a_stretch_of_the_benchmarks_story(llama: Llama, rig: Any) -> None:
    texts = passage.text(), passage.SPELLED, passage.SPELLED[::-1]
    with serving(rig, with_a_story(llama.run), None, ["-t", "1"]) as server:
        told, *spelled = (server.client.ask("/tokenize", {"content": t})["tokens"] for t in texts)
    assert len(told) > 512
    assert told == list(range(passage.FIRST_ID, passage.FIRST_ID + len(told)))
    assert all(len(ids) == len(passage.SPELLED) and max(ids) < 30 for ids in spelled)


def test_the_benchmark_times_a_server_that_has_no_flags(
    llama: Llama, rig: Any, monkeypatch: pytest.MonkeyPatch
) -> None:
    """The model fits, so GreenBoost stands aside. The speeds are the CPU's."""
    monkeypatch.setattr(plan_cases, "MOE_TOKENS", 8)
    os.environ |= {"SIM_VRAM": "4G", "LLAMA_ARG_THREADS": "1", "GREENBOOST_LOG": "info"}
    model, result = with_a_story(llama.run), BenchResult("defaults")
    suite: Any = SimpleNamespace(
        rig=rig, model=lambda name: (model, read_weights(model)), budget=int, scaled=int
    )
    plan_cases.defaults(suite, result, "moe")
    alone, ours, check = result.rows
    assert ours.values["ratio"] == ours.values["decode"] / alone.values["decode"]
    assert ours.values["aside"]
    assert check.passed


def write_large(llama: Llama) -> None:
    model = Model("m", "qwen3moe", 256)
    shapes.qwen3moe(model, [Q4] * 8, Heads(2, 1, 128), Experts(96, 2, 512), WORDS)
    write_model(model, llama.run.home / "large")


@without_pool
def test_compare_runs_a_model_from_its_file_where_llama_cpp_must_page_too(llama: Llama) -> None:
    """The machine has 2 GiB, of which 205 MiB are the reserve. The speeds are the CPU's."""
    write_large(llama)
    prefix = with_memory(llama.run, 2 * GIB, (205 + 64) * MIB)
    line = "-m large -c 128 -ub 32 -t 1 --no-mmap --cache-ram 0"
    command = [llama.run.tool, "compare", "--json", "--vram", "128M", "--", llama.server]
    env = FAST | {"SIM_VRAM": "4G", "GREENBOOST_DISK_SPEED": 0.1, "TMPDIR": llama.run.home}
    result = llama.run(*prefix, *command, *line.split(), env=env, shim=False).ok()
    runs = json.loads(result.stdout)["runs"]
    assert [run["flags"] for run in runs.values()] == [None, "--mmap", "--fit-target 384 --mmap"]
    assert all(run["tokens_per_second"] for run in runs.values()), result.stderr


def serve_large(llama: Llama, flags: str, ram: str | None, prefix: Sequence[object] = ()) -> str:
    """What the shim says until a model of 164 MiB is served. Nothing is uploaded to this card."""
    write_large(llama)
    env = llama.run.environment() | FAST | {"SIM_VRAM": "4G", "GREENBOOST_DISK_SPEED": 1000}
    # So that the engine's own offload is the slower, even for a model this small.
    env["GREENBOOST_RAM_SPEED"] = 2
    line = f"-m large -ub 32 -t 1 --no-warmup --host server.sock {flags}"
    budgets = ["--vram", "128M", *["--ram", ram] * bool(ram)]
    command = [llama.run.tool, "run", "--log", "info", *budgets, "--", llama.server, *line.split()]
    said = []
    with started([*prefix, *command], env, cwd=llama.run.home) as server:
        for message in server.process.stderr:
            said.append(message)
            if "server is listening" in message:
                break
    assert "server is listening" in said[-1], "".join(said)
    return "".join(message for message in said if message.startswith("greenboost: "))


@pytest.mark.parametrize(
    ("flags", "ram"), [("-c 256", "48M"), ("-c 256 --no-mmap", "48M"), ("-c 12288", "112M")]
)
def test_a_model_larger_than_memory_is_found_in_its_file_and_all_is_allocated(
    llama: Llama, flags: str, ram: str
) -> None:
    """With the long context, the weights alone would fit."""
    said = serve_large(llama, flags, ram)
    assert "of the model on disk" in said
    assert "more is on disk" in said
    assert "out of memory" not in said


@without_pool
def test_what_fits_only_in_the_prompt_caches_room_gets_a_cache_that_can_yield(llama: Llama) -> None:
    """The machine has 2 GiB, of which 205 MiB are the reserve, and 410 more are kept."""
    prefix = with_memory(llama.run, 2 * GIB, (615 + 48) * MIB)
    said = serve_large(llama, "-c 256", None, prefix)
    assert "more is on disk" in said


def test_compare_drives_a_real_server(llama: Llama) -> None:
    """Its speeds are the CPU's, and say nothing. No kernel is launched."""
    tiny(llama.run)
    line = "-m tiny -c 128 -t 1 --api-key secret --api-prefix /mine --port 1"
    result = llama("compare --json --vram 96M", line, CARD_STOPS=None).ok()
    found = json.loads(result.stdout)
    assert list(found["runs"]) == ["greenboost", "engine", "engine_tight"]
    for run in found["runs"].values():
        assert run["tokens_per_second"] > 0 < run["prompt_tokens_per_second"], result.stderr
    assert (found["output_agrees"], found["remembered"]) == (None, True)
    assert found["engine_build"].startswith("b")
    assert "secret" not in result.stdout

    shown = BenchResult("compare")
    show_comparison(shown, found)
    assert [row.label for row in shown.rows if row.passed is False] == [
        "The output agrees with `--accel off`"
    ]
