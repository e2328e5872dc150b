"""What --report auto, plan and compare make of a real llama-server."""

import json
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench import BenchError, host
from bench.card import PROCESS_OVERHEAD
from bench.child import Command
from bench.digests import USABLE_RAM
from bench.llama_server import PROGRAM, serving, why_no_server
from bench.plan_cases import ASIDE, CARD
from bench.report import Result, progress
from bench.rig import Rig
from bench.shim import Settings, read_stats
from bench.suite import FULL_BUDGET, Suite
from bench.units import GIB, size_option

# With these, GreenBoost is the better choice wherever it is left one.
SPEEDS = {"GREENBOOST_LINK_SPEED": "50", "GREENBOOST_RAM_SPEED": "20"}
SIDE_BY_SIDE = 5
# The longest context and the largest batch of any line take less than this.
BESIDES_WEIGHTS = 3 * GIB
# A warm-up would read every expert, and the request shows as well that the model runs.
QUICK = ("-t", "2", "--no-warmup")


@dataclass(frozen=True)
class Line:
    flags: str = ""
    aside: bool = False
    env: Mapping[str, str] = field(default_factory=dict)
    config: str = ""

    def __str__(self) -> str:
        words = [*(f"{name}={value}" for name, value in self.env.items()), self.flags]
        words += [f"config.ini: {self.config}"] if self.config else []
        return f"`{' '.join(words).strip()}`" if any(words) else "No settings"


LINES = (
    Line(),
    Line("-c 32768 -ctk q8_0 -ctv q8_0"),
    Line("-c 16384 -np 4"),
    Line("-ub 2048 --fit-target 2048"),
    Line("-ngl 99"),
    Line("--fit off -c 4096"),
    Line(env={"LLAMA_ARG_CTX_SIZE": "8192"}),
    Line("-ngl 2 -c 4096", aside=True),
    Line("-ot exps=CPU -c 4096", aside=True),
    Line("-nkvo -c 4096", aside=True),
    Line("-c 4096", aside=True, env={"LLAMA_ARG_CPU_MOE": "1"}),
    # Only builds that have an expert cache are known to read config.ini.
    Line(config="ctx-size = 8192"),
    Line("-c 4096", aside=True, config="cpu-moe = true"),
)


def _ask(rig: Rig, words: list[str | Path], model: Path, flags: str, env: Mapping[str, str]) -> Any:
    server: list[str | Path] = [rig.llama.programs / PROGRAM, "-m", model, *flags.split()]
    argv = [rig.greenboost, *words, "--json", "--", *server]
    return json.loads(rig.spawner.run(Command(f"greenboost {words[0]}", argv, env)))


def try_line(rig: Rig, model: Path, budget: int, number: int, line: Line) -> list[str]:
    """What is wrong with the verdict. The server must load and answer, too."""
    home = rig.scratch / f"line-{number}"
    (home / "llama.cpp").mkdir(parents=True)
    if line.config:
        (home / "llama.cpp/config.ini").write_text(f"{line.config}\n")
    env = {**SPEEDS, **line.env, "XDG_CONFIG_HOME": str(home), "XDG_CACHE_HOME": str(home)}
    env["GREENBOOST_LEDGER"] = str(home / "ledger")
    plan = _ask(rig, ["plan", "--vram", size_option(budget)], model, line.flags, env)
    settings = Settings(vram=budget, report=None, log="info")
    flags, request = [*line.flags.split(), *QUICK], {"prompt": list(range(40)), "n_predict": 2}
    progress(f"  {line}: loading")
    with ThreadPoolExecutor(1) as asker, serving(rig, model, settings, flags, **env) as server:
        progress(f"  {line}: answering")
        # This thread stays free to end the server, which is all that can cut a request short.
        answer = asker.submit(server.client.ask, "/completion", request)
        server.child.wait_until(answer.done)
        answer.result()
        aside, seen = server.child.has_said(ASIDE), server.child.has_said("dry run")
        progress(f"  {line}: stopping")
    stats = None if aside or not server.stats else read_stats(server.stats)
    whole = stats and stats.peak_vram + stats.peak_ram >= plan["sizes"]["weights"]
    faults = {
        "run chose otherwise": aside != line.aside,
        "plan chose otherwise": plan["stands_aside"] != line.aside,
        "the dry run was missed": seen == ("--fit off" in line.flags),
        "llama.cpp kept weights from the GPU": not aside and not whole,
    }
    return [fault for fault, found in faults.items() if found]


def side_by_side(weights: int, budget: int, free_vram: int) -> int:
    """Each server has a ledger of its own, so nothing else keeps them within the machine's RAM."""
    by_ram = int(host.available_ram() * USABLE_RAM) // (weights + BESIDES_WEIGHTS)
    return max(1, min(SIDE_BY_SIDE, by_ram, free_vram // (budget + PROCESS_OVERHEAD)))


def verdicts(suite: Suite, result: Result, name: str) -> None:
    """A verdict goes by proportions, so the model and its budget are a quarter of the full size."""
    rig = suite.rig
    result.skipped = why_no_server(rig)
    if result.skipped:
        return
    model, weights = suite.model(name)
    budget = suite.budget(min(suite.scaled(FULL_BUDGET), FULL_BUDGET // 4))
    lines = [line for line in LINES if rig.llama.has_expert_cache or not line.config]

    def faults(number: int, line: Line) -> list[str]:
        try:
            return try_line(rig, model, budget, number, line)
        except BenchError as error:
            return [str(error)]

    workers = side_by_side(weights.gpu, budget, rig.card.free)
    progress(f"  {len(lines)} command lines, {workers} at a time")
    with ThreadPoolExecutor(workers) as pool:
        trials = {pool.submit(faults, number, line): line for number, line in enumerate(lines)}
        try:
            for trial in as_completed(trials):
                line, found = trials[trial], trial.result()
                verdict = "stands aside" if line.aside else "uses GreenBoost"
                result.check(str(line), not found, "; ".join(found) or verdict)
        except KeyboardInterrupt:
            rig.spawner.stopped.set()
            raise


def show_comparison(result: Result, found: Any) -> None:
    ran = {name: run for name, run in found["runs"].items() if not run["failure"]}
    for name, run in found["runs"].items():
        text = run["failure"] or (
            f"prompt {run['prompt_tokens_per_second']:.0f}, decode {run['tokens_per_second']:.1f}"
        )
        result.check(f"{name} `{run['flags']}`" if run["flags"] else name, name in ran, text)
    result.check("The output agrees with `--accel off`", found["output_agrees"] is True, "")
    chosen = ran.get("engine" if found["stands_aside"] else "greenboost")
    if chosen and "engine" in ran:
        best = max(run["tokens_per_second"] for name, run in ran.items() if name != "greenboost")
        over = [
            chosen["tokens_per_second"] / speed
            for speed in (ran["engine"]["tokens_per_second"], best)
        ]
        text = (
            f"{found['choice']}: decode **{over[0]:.2f}x** the default, **{over[1]:.2f}x** the best"
        )
        result.figure("The choice", text, over_default=over[0], over_best=over[1])
    # The plan gives the engine its default margin, but for prompts takes its weights to be pinned.
    for side, prompted in (("greenboost", "greenboost"), ("engine", "engine_tight")):
        for label, key, name in (
            ("prompt", "prompt_tokens_per_second", prompted),
            ("decode", "tokens_per_second", side),
        ):
            if name in ran and (planned := found["planned"][side][key]):
                error = planned / ran[name][key] - 1
                text = f"{planned:.1f} tokens/s, **{error:+.0%}** of what was measured"
                result.figure(f"Plan, {name}, {label}", text, planned=planned, error=error)
    speeds = found["bytes_per_second"]
    text = ", ".join(f"{name} {speed / 1e9:.1f} GB/s" for name, speed in speeds.items())
    result.figure("Plan, speeds", text, **speeds)


def compare(suite: Suite, result: Result, name: str) -> None:
    """Another process holds the rest of the card, so neither side needs a flag."""
    result.skipped = why_no_server(suite.rig)
    if result.skipped:
        return
    suite.rig.llama.require_vector_cpu()
    model, _ = suite.model(name)
    env = {"XDG_CACHE_HOME": str(suite.rig.scratch / "compared")}
    with suite.rig.card.held_except(suite.budget(suite.scaled(CARD))):
        guess = _ask(suite.rig, ["plan"], model, "", env)
        found = _ask(suite.rig, ["compare"], model, "", env)
        then = _ask(suite.rig, ["plan"], model, "", env)
    result.figure("The choice before measuring", guess["choice"])
    show_comparison(result, found)
    follows = "compare" in (then["reason"] or "") and then["stands_aside"] == found["stands_aside"]
    result.check("`--report auto` then follows it", follows, then["reason"] or "")
