"""greenboost plan, on files that have a model's header and size but no weights."""

import json
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from gguf import GGML_QUANT_SIZES, GGUFWriter

from bench import architectures, shapes
from bench.catalogue import catalogue
from bench.ollama import _stock
from bench.outline import write_outline
from bench.plan_cases import speed_at, unsampled
from bench.shapes import Experts, Fill, Heads, Model, Tensor, Type
from bench.table import table
from tests.harness import MIB, TOP, Result, Runner
from tests.test_host import with_memory

pytestmark = pytest.mark.builds("asan")

GIB = 1024 * MIB
CATALOGUE = catalogue(1) | {
    "deepseek2": architectures.deepseek2(
        Model("deepseek2", "deepseek2", 2048), 13, Experts(64, 4, 512), 8192
    ),
    "gpt-oss": architectures.gpt_oss(
        Model("gpt-oss", "gpt-oss", 2880), 9, Heads(16, 2, 64), Experts(16, 2, 2880), 8192
    ),
}
DESKTOP = "--vram 10.5G --ram 48G --link-speed 24 --ram-speed 45"
# Those of docs/performance.md.
HOST_A = "--vram 11.5G --ram 100G --link-speed 55.2 --ram-speed 151.5 --vram-speed 3352"
H200 = "--vram 11.5G --ram 100G --link-speed 55.5 --ram-speed 130 --vram-speed 4814"
H100 = "--vram 11.5G --ram 100G --link-speed 50 --ram-speed 130 --vram-speed 3352"
HOST_B = "--vram 11.5G --ram 100G --link-speed 45.4 --ram-speed 88.4 --vram-speed 3352"


@pytest.fixture(scope="module")
def models(tmp_path_factory: pytest.TempPathFactory) -> dict[str, Path]:
    top = tmp_path_factory.mktemp("models")
    return {name: write_outline(model, top / name) for name, model in CATALOGUE.items()}


def plan(run: Runner, model: object, flags: str = DESKTOP, **env: object) -> Result:
    env = {"SIM_GPUS": 0, "OLLAMA_MODELS": run.home / "store"} | env
    return run(run.tool, "plan", model, *flags.split(), env=env, shim=False)


def planned(run: Runner, model: object, flags: str = DESKTOP, **env: object) -> Any:
    return json.loads(plan(run, model, f"{flags} --json", **env).ok().stdout)


def refused(result: Result, status: int = 1) -> str:
    [line] = result.messages
    assert (result.status, result.stdout) == (status, "")
    return line


@pytest.mark.parametrize(
    ("name", "flags", "hit_rate", "measured"),
    [
        ("moe", f"{H200} --context 512", 0.907, 165.6),
        ("hybrid", f"{H200} --context 512", 0.929, 190.7),
        ("dense", f"{H100} --context 512", None, 8.1),
        ("moe", f"{HOST_A} --context 512", 0.308, 35.2),
        ("moe", f"{HOST_B} --context 131072", None, 9.0),
        ("dense", f"{HOST_B} --context 512", None, 6.7),
        ("dense", f"{HOST_B} --context 2048 --sequences 8", None, 50.4),
    ],
)
def test_our_constants_still_fit_what_was_measured(
    run: Runner, models: dict, name: str, flags: str, hit_rate: float, measured: float
) -> None:
    found = planned(run, models[name], flags)
    side = found["full"]["greenboost"]
    speed = speed_at(side["hit_rates"], hit_rate) if hit_rate else side["tokens_per_second"]
    assert unsampled(found, speed) == pytest.approx(measured, rel=0.15)


@pytest.mark.parametrize(
    ("name", "flags", "in_vram", "ours"),
    [
        ("moe", "-c 1024", 273.7, 167.5),
        ("moe", "-c 2048 --sequences 4", 568.8, 138.0),
        ("hybrid", "-c 1024", 227.3, 199.8),
        ("hybrid", "-c 1024 --vram 7.5G", 228.5, 188.3),
        ("hybrid", "-c 2048 --sequences 4", 621.6, 420.2),
    ],
)
def test_recurrent_layers_and_several_sequences_cost_what_was_measured(
    run: Runner, models: dict, name: str, flags: str, in_vram: float, ours: float
) -> None:
    for more, measured, error in ("--vram 100G", in_vram, 0.05), ("", ours, 0.2):
        found = planned(run, models[name], f"{H200} {flags} {more}")
        speed = unsampled(found, found["empty"]["greenboost"]["tokens_per_second"])
        assert speed == pytest.approx(measured, rel=error)


def test_a_plan_has_the_speeds_of_a_server_that_samples(run: Runner, models: dict) -> None:
    sides = planned(run, models["moe"], f"{H200} -c 8192")["empty"]
    speeds = [sides[side]["tokens_per_second"] for side in ("greenboost", "engine_cache")]
    assert speeds == pytest.approx([137.2, 95.8], rel=0.08)


@pytest.mark.parametrize(
    ("name", "prompt", "decode"), [("moe", 1351, 125.8), ("hybrid", 2075, 162.4)]
)
def test_and_of_one_that_saves_a_recurrent_state_in_each_prompt(
    run: Runner, models: dict, name: str, prompt: float, decode: float
) -> None:
    ours = planned(run, models[name], H100)["empty"]["greenboost"]
    speeds = [ours["prompt_tokens_per_second"], ours["tokens_per_second"]]
    assert speeds == pytest.approx([prompt, decode], rel=0.2)


def test_context_that_is_only_reserved_costs_little(run: Runner, models: dict) -> None:
    least, *others = (
        planned(run, models["dense"], f"{DESKTOP} -c {context}")["empty"]["greenboost"]
        for context in ("1k", "8k", "64k")
    )
    for side in others:
        assert side["tokens_per_second"] == pytest.approx(least["tokens_per_second"], rel=0.01)


@pytest.mark.parametrize(
    ("name", "flags", "measured"),
    [
        ("moe", "--context 512", 56.4),
        ("moe", "--context 512", 56.2),
        ("moe", "--context 32768", 44.0),
        ("moe", "--context 131072", 2.9),
        ("dense", "--context 512", 15.4),
        ("dense", "--context 2048 --sequences 8", 30.6),
    ],
)
def test_the_engines_constants_still_give_the_runs_that_they_were_fitted_to(
    run: Runner, models: dict, name: str, flags: str, measured: float
) -> None:
    found = planned(run, models[name], f"{HOST_A} {flags}")
    speed = unsampled(found, found["full"]["engine"]["tokens_per_second"])
    assert speed == pytest.approx(measured, rel=0.15)


@pytest.mark.parametrize(
    ("name", "host", "side", "figure", "measured"),
    [
        ("moe", H100, "engine_cache", "tokens_per_second", 104.5),
        ("hybrid", H100, "engine_cache", "tokens_per_second", 151.5),
        ("moe", H100, "engine", "prompt_tokens_per_second", 1328),
        ("dense", H100, "engine", "prompt_tokens_per_second", 1454),
        ("moe", H200, "greenboost", "prompt_tokens_per_second", 1560),
        ("dense", H100, "greenboost", "prompt_tokens_per_second", 2407),
    ],
)
def test_the_constants_of_prompts_and_of_the_engines_cache_still_fit(
    run: Runner, models: dict, name: str, host: str, side: str, figure: str, measured: float
) -> None:
    found = planned(run, models[name], f"{host} --context 512")
    speed = found["empty"][side][figure]
    speed = speed if "prompt" in figure else unsampled(found, speed)
    assert speed == pytest.approx(measured, rel=0.2)


@pytest.mark.parametrize("ram_speed", [45, 75, 150, 300])
def test_the_two_are_as_fast_at_the_break_even_rate(
    run: Runner, models: dict, ram_speed: int
) -> None:
    sides = planned(run, models["moe"], f"{DESKTOP} --ram-speed {ram_speed}")["empty"]
    rates, even = sides["greenboost"]["hit_rates"], sides["greenboost"]["break_even_hit_rate"]
    engine = sides["engine"]["tokens_per_second"]
    assert all((rate["hit_rate"] < even) == (rate["tokens_per_second"] < engine) for rate in rates)
    # The time has a bend between the rates that are listed, where guesses stop hiding the misses.
    assert speed_at(rates, even) == pytest.approx(engine, rel=0.15)


@pytest.mark.builds("release")
def test_the_table_in_the_docs_is_current(run: Runner, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(os, "environ", run.environment())
    current = table(run.tool)
    assert current in (TOP / "README.md").read_text()


@pytest.mark.parametrize(
    ("name", "flags", "weights", "kv"),
    [
        ("dense", "", 17159, 1024),
        ("dense", "--context 131072 --kv-type Q8_0", 17159, 32768 * 34 // 64),
        ("moe", "--context 131072 --sequences 4", 30658, 12288),
        ("gpt-oss", "--context 131072", 1906, 257),
        ("deepseek2", "", 1699, 58),
    ],
)
def test_every_byte_is_in_one_tier(
    run: Runner, models: dict, name: str, flags: str, weights: int, kv: int
) -> None:
    """In MiB."""
    found = planned(run, models[name], f"{DESKTOP} {flags}")
    assert found["model"]["bytes"] == CATALOGUE[name].size
    for side in (*found["empty"].values(), *found["full"].values()):
        if not side:
            continue
        vram, ram = side["vram_bytes"], side["ram_bytes"]
        whole = {kind: (vram[kind] + ram[kind]) / MIB for kind in ram}
        assert whole["weights"] + whole["experts"] == pytest.approx(weights, abs=3)
        assert whole["kv"] == pytest.approx(kv, abs=1)
        assert sum(vram.values()) <= 10.5 * GIB


def test_a_long_context_costs_little_until_it_fills(run: Runner, models: dict) -> None:
    short, long = (
        planned(run, models["moe"], f"{DESKTOP} --context {tokens}") for tokens in (4096, 131072)
    )
    usual, empty, full = (
        side["greenboost"]["tokens_per_second"]
        for side in (short["empty"], long["empty"], long["full"])
    )
    assert empty > 0.8 * usual > 3 * full


@pytest.mark.builds("release")
@pytest.mark.parametrize("name", ["moe", "hybrid", "dense"])
def test_reserving_more_context_is_never_faster(run: Runner, models: dict, name: str) -> None:
    plans = [
        planned(run, models[name], f"{DESKTOP} -c {k}k") for k in (1, 4, 8, 12, 24, 32, 64, 128)
    ]
    for fill in ("empty", "usual", "full"):
        for side in ("greenboost", "engine"):
            speeds = [found[fill][side]["tokens_per_second"] for found in plans]
            assert speeds == sorted(speeds, reverse=True), (fill, side)


def test_the_flags_of_a_faster_engine_are_given(run: Runner, models: dict) -> None:
    """On a link this slow, the CPU should take most of the misses."""
    flags = f"{DESKTOP} --link-speed 4 --ram-speed 35"
    found = planned(run, models["moe"], flags)
    cache = found["usual"]["engine_cache"]
    size = cache["vram_bytes"]["expert_cache"] // MIB
    assert (
        found["engine_flags"]
        == f"--cpu-moe --load-mode none --moe-cache-mib {size} --moe-cache-cpu-share 0.86"
    )
    assert f"give it:\n  {found['engine_flags']}\n" in plan(run, models["moe"], flags).stdout
    assert planned(run, models["moe"])["engine_flags"] is None


def test_llama_cpps_prompt_speed_names_the_flag_that_it_needs(run: Runner, models: dict) -> None:
    prompts = plan(run, models["moe"]).ok().stdout.partition("Prompts")[2]
    assert re.search(r"llama.cpp with --load-mode none +\d", prompts)


def test_what_does_not_fit_gets_remedies_and_no_speed(run: Runner, models: dict) -> None:
    flags = f"{DESKTOP} --ram 30G -c 128k --disk-size 0"
    text, found = (
        plan(run, models["dense"], flags).ok().stdout,
        planned(run, models["dense"], flags),
    )
    assert "tokens/s" not in text
    assert (found["full"]["greenboost"], found["full"]["engine"]["tokens_per_second"]) == (
        None,
        None,
    )
    assert f"{found['missing_bytes'] / GIB:.1f} GiB is missing" in text

    [context] = re.findall(r"tokens: (-c \d+)", text)
    assert "-ctk q8_0" in text
    for remedy in (
        context,
        "--kv-type q8_0",
        f"--ram {30 * 1024 + found['missing_bytes'] // MIB + 8}M",
    ):
        assert planned(run, models["dense"], f"{flags} {remedy}")["choice"] != "too_large", remedy


def test_a_model_that_is_too_large_for_ram_gets_speeds_from_its_file(
    run: Runner, models: dict
) -> None:
    def found(flags: str) -> Any:
        return planned(run, models["moe"], f"{DESKTOP} --ram 12G --disk-speed 3 {flags}")

    usual = found("")
    paged = usual["from_file"]
    assert (usual["choice"], usual["stands_aside"]) == ("too_large", False)
    assert paged["bytes"] == pytest.approx(usual["missing_bytes"], rel=0.15)
    speed = paged["greenboost"]["tokens_per_second"]
    assert paged["engine"]["tokens_per_second"] < speed
    for better in ("--disk-speed 7", "--ram 16G"):
        in_ram = found("--ram 48G")["usual"]["greenboost"]["tokens_per_second"]
        assert speed < found(better)["from_file"]["greenboost"]["tokens_per_second"] < in_ram
    assert found("--ram 48G")["from_file"] is None

    text = plan(run, models["moe"], f"{DESKTOP} --ram 12G --disk-speed 3").ok().stdout
    assert re.search(rf"from its file, at 3.0 GB/s.*GreenBoost +{speed:.1f}.*uses it", text, re.S)
    assert "--disk DIR" not in text


def test_the_disk_is_measured_on_the_model(run: Runner, models: dict, disk: Path) -> None:
    model = write_outline(CATALOGUE["moe"], disk / "moe")
    found = planned(run, model, f"{DESKTOP} --ram 12G")
    model.unlink()
    assert found["from_file"]["bytes_per_second"] > 0


def test_a_hit_rate_from_an_earlier_run_changes_the_choice(run: Runner, models: dict) -> None:
    def size(dimensions: int) -> int:
        layers = (t for t in CATALOGUE["moe"].tensors if t.name.startswith("blk."))
        return sum(t.size for t in layers if len(t.shape) == dimensions)

    flags = f"{DESKTOP} --ram-speed 75"
    assert planned(run, models["moe"], flags)["choice"] == "greenboost"
    memo = run.home / f".cache/greenboost/routing-48-{size(2)}-{size(3)}"
    memo.parent.mkdir(parents=True)
    memo.write_text("locality 0\n")
    found = planned(run, models["moe"], flags)
    low, expected, _ = found["empty"]["greenboost"]["hit_rates"]
    assert (found["choice"], expected) == ("engine", low)
    os.utime(memo, (0, 0))
    assert planned(run, models["moe"], flags)["choice"] == "greenboost"


def test_a_file_that_is_still_downloading(run: Runner, models: dict) -> None:
    part = write_outline(CATALOGUE["dense"], run.home / "dense.gguf.part")
    os.truncate(part, part.stat().st_size - 16 * GIB)
    assert planned(run, part) == planned(run, models["dense"])
    assert "cut short by 16.0 GiB" in plan(run, part).stdout


def test_a_type_that_is_not_known_is_sized_by_its_place(run: Runner, models: dict) -> None:
    path = write_outline(CATALOGUE["moe"], run.home / "newer")
    with path.open("r+b") as file:
        header = file.read(MIB)
        # After a name come the count of dimensions, three of them, and the type.
        for name in re.finditer(rb"_exps\.weight", header):
            file.seek(name.end() + 4 + 3 * 8)
            file.write((250).to_bytes(4, "little"))
    assert planned(run, path) == planned(run, models["moe"])


def test_little_ram_shrinks_the_cache(run: Runner, models: dict) -> None:
    ours = planned(run, models["moe"], f"{HOST_A} --context 512 --ram 23G")["empty"]["greenboost"]
    assert ours["ram_bytes"]["experts"] == 23 * GIB
    assert ours["vram_bytes"]["expert_cache"] == pytest.approx(3.62 * GIB, rel=0.05)


@pytest.mark.parametrize(
    ("name", "flags", "choice", "words"),
    [
        ("moe", "", "greenboost", "break even at 32% hits"),
        ("moe", "--accel off", "engine", "expert cache are off"),
        ("moe", "--ram 8G", "too_large", "does not fit"),
        ("moe", "--ram 8G --disk /mnt", "too_large", "together.\nThat leaves out --disk"),
        ("moe", "--ram 8G --peer 1", "too_large", "is told of all memory"),
        ("dense", "-c 512 --report all", "engine", "as fast.\n--report is set"),
        ("dense", "--disk /mnt --disk none", "engine", "so --report auto stands aside"),
        ("dense", "-c 512", "engine", "own offload should be 1.2 times as fast"),
        ("dense", "-c 64k", "greenboost", "so --report auto uses it"),
        ("dense", "-c 1k --sequences 8", "greenboost", "so --report auto uses it"),
        ("dense", "--vram 24G", "fits", "nothing spills"),
        ("dense", "--vram 0", "too_large", "does not fit"),
    ],
)
def test_choices(run: Runner, models: dict, name: str, flags: str, choice: str, words: str) -> None:
    assert planned(run, models[name], f"{DESKTOP} {flags}")["choice"] == choice
    assert words in plan(run, models[name], f"{DESKTOP} {flags}").ok().stdout


def test_speeds_that_are_given_cannot_be_measured(run: Runner, models: dict) -> None:
    assert "nothing to measure" in refused(plan(run, models["dense"], f"{DESKTOP} --measure"), 2)


def test_each_type_has_the_size_that_gguf_gives_it(run: Runner) -> None:
    model = shapes.qwen3(Model("types", "qwen3", 256), 1, Heads(2, 1, 128), 256, 64)
    for kind in set(GGML_QUANT_SIZES) - {Type.Q8_1, Type.Q8_K}:
        model.tensors.append(Tensor(kind.name, (256, 1 + kind.value), kind, Fill.RANDOM))
    assert planned(run, write_outline(model, run.home / "types"))["model"]["bytes"] == model.size


def test_a_model_of_a_terabyte(run: Runner) -> None:
    model = catalogue(21)["moe"]
    model = replace(model, tensors=[t for t in model.tensors if "norm" not in t.name][:8000])
    found = planned(run, write_outline(model, run.home / "huge"), f"{DESKTOP} --ram 1T")
    assert found["empty"]["greenboost"]["ram_bytes"]["experts"] > 500 * GIB


@pytest.fixture
def parts(run: Runner) -> list[Path]:
    writer = GGUFWriter(run.home / "m.gguf", "llama", split_max_tensors=1)
    writer.add_block_count(3)
    writer.add_embedding_length(32)
    for layer in range(3):
        writer.add_tensor(f"blk.{layer}.attn_output.weight", np.zeros((32, 32), np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return sorted(run.home.glob("m-*.gguf"))


def test_any_part_of_a_split_model_gives_the_whole(run: Runner, parts: list[Path]) -> None:
    assert [planned(run, part)["model"]["bytes"] for part in parts] == [3 * 4096] * 3


def test_a_part_that_is_wrong_is_named(run: Runner, parts: list[Path]) -> None:
    os.truncate(parts[2], 30)
    assert f"{parts[2]}: the file ends inside its header" in refused(plan(run, parts[0]))
    parts[2].replace(parts[1])
    assert f"{parts[1]}: " in refused(plan(run, parts[0]))
    parts[1].write_bytes(parts[0].read_bytes())
    assert f"{parts[1]}: it is not part 2 of 3" in refused(plan(run, parts[0]))
    parts[1].unlink()
    assert f"{parts[1]}: No such file" in refused(plan(run, parts[0]))
    assert "must end in -00001-of-00003.gguf" in refused(plan(run, parts[0].rename(run.home / "m")))


def test_what_is_no_model_is_refused(run: Runner) -> None:
    os.mkfifo(run.home / "pipe")
    (run.home / "page").write_text("<html>Not found</html>")
    (run.home / "swapped").write_bytes(b"GGUF\0\0\0\3" + bytes(16))
    (run.home / "empty").write_bytes(b"GGUF\3\0\0\0" + bytes(16))
    causes = {"pipe": "not a regular file", ".": "not a regular file", "page": "not a GGUF file"}
    causes |= {"swapped": "little-endian", "empty": "no layers", "absent.gguf": "no such file"}
    for name, cause in causes.items():
        assert cause in refused(plan(run, name))


def test_ollamas_names(run: Runner, models: dict) -> None:
    store = run.home / ".ollama/models"
    _stock(store, "big", models["dense"])
    official = store / "manifests/registry.ollama.ai/library/Qwen3/32b"
    official.parent.mkdir(parents=True)
    manifest = json.loads((store / "manifests/localhost/bench/big/latest").read_text())
    manifest["layers"].insert(0, manifest["config"])
    official.write_text(json.dumps(manifest, indent=1, sort_keys=True))

    for name in ("qwen3:32B", "library/qwen3:32b", "localhost/bench/big"):
        assert planned(run, name, OLLAMA_MODELS=None)["model"]["layers"] == 64
    store = store.rename(run.home / "odd [place]")
    assert planned(run, "qwen3:32b", OLLAMA_MODELS=f"{store}/")["model"]["layers"] == 64
    assert "no such model" in refused(plan(run, "qwen3", OLLAMA_MODELS=store))
    (store / "manifests/localhost/bench/big/latest").write_text('{"layers": null}')
    assert "names no GGUF" in refused(plan(run, "localhost/bench/big", OLLAMA_MODELS=store))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--context 8q", '--context: bad value "8q"'),
        ("-c 18014398509481985k", "-c: bad value"),
        ("--context=-1", '--context: bad value "-1"'),
        ("--sequences 0", "from 1 to 256"),
        ("--kv-type q9", "such as f16"),
        ("--vram-speed fast", "GB/s"),
        ("--link-speed 16G", "as in 12 or 24.5GB/s"),
        ("--context", "needs a value"),
        ("--contest 1", "did you mean --context?"),
        ("another", "one model at a time"),
    ],
)
def test_a_mistake_exits_2(run: Runner, models: dict, flags: str, words: str) -> None:
    assert words in refused(plan(run, models["dense"], flags), 2)


def test_without_a_gpu_it_names_what_it_lacks(run: Runner, models: dict) -> None:
    line = refused(plan(run, models["dense"], "--vram 11G --ram-speed 45"))
    assert line.endswith("give --ram --link-speed")


@pytest.mark.builds("release")
def test_its_ram_is_what_llama_server_would_get(run: Runner, models: dict) -> None:
    def budget(**env: object) -> float:
        command = [run.tool, "plan", "--json", "--link-speed=9", "--ram-speed=9", models["dense"]]
        command = [*with_memory(run, 40 * GIB, 30 * GIB), *command, "--backend=driver"]
        result = run(*command, env=env, shim=False).ok()
        return json.loads(result.stdout)["budget_bytes"]["ram"] / GIB

    assert (budget(), budget(LLAMA_ARG_CACHE_RAM=0)) == (20, 26)


@pytest.mark.builds("release")
def test_speeds_are_remembered_until_they_no_longer_apply(run: Runner, models: dict) -> None:
    def speeds(flags: str = "--ram-speed 45", **env: object) -> dict[str, int]:
        env = {"SIM_GPUS": 1, "XDG_CACHE_HOME": run.home / "cache"} | env
        return planned(run, models["dense"], flags, **env)["bytes_per_second"]

    first = speeds("")
    [memo] = (run.home / "cache/greenboost").iterdir()
    assert speeds("") == first
    assert first["link"] == pytest.approx(25e9, rel=0.01)

    edited = memo.read_text().replace(f"link {first['link']}", "link 7000000000")
    memo.write_text(edited)
    assert speeds()["link"] == 7e9
    assert speeds("--link-speed 9")["link"] == 9e9
    memo.write_text(re.sub(r"fetch \d+", "fetch 5000000000", edited))
    assert (speeds()["fetch"], speeds("--link-speed 9")["fetch"]) == (5e9, 9e9)
    memo.write_text(edited)
    assert memo.read_text() == edited
    for text, flags, env in (
        (edited, "--measure", {}),
        (edited, "", {"SIM_VRAM": "2G"}),
        (edited.replace("version 2", "version 1"), "", {}),
        (edited[:-3], "", {}),
    ):
        memo.write_text(text)
        assert speeds(f"--ram-speed 45 {flags}", **env)["link"] == first["link"]
        assert f"link {first['link']}\n" in memo.read_text()
    assert list(memo.parent.iterdir()) == [memo]
    assert speeds(XDG_CACHE_HOME=memo)["link"] == first["link"]


@pytest.mark.builds("release")
def test_a_link_that_idled_is_not_remembered_as_slow(run: Runner, models: dict) -> None:
    def link(idle_copies: int) -> float:
        env = {"SIM_GPUS": 1, "XDG_CACHE_HOME": run.home / "cache", "SIM_IDLE_COPIES": idle_copies}
        plan = planned(run, models["dense"], "--ram-speed 45", **env)
        return round(plan["bytes_per_second"]["link"] / 1e9)

    # It never wakes, it wakes only after the usual twelve copies, and it is not measured.
    assert [link(1000), link(14), link(1000)] == [3, 25, 25]

    [memo] = (run.home / "cache/greenboost").iterdir()
    memo.write_text(re.sub(r"link \d+", "link 7000000000", memo.read_text()))
    assert link(0) == 7
    os.utime(memo, (0, 0))
    assert link(0) == 25
