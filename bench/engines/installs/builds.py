"""Other builds of llama.cpp, each timed in turn with another that is running beside it."""

import json
import statistics
from collections.abc import Callable
from pathlib import Path

from bench import llama_server
from bench.child import Command, fields
from bench.digests import parse_output
from bench.engines import checks
from bench.engines.installs.setting import CONTEXT, PROMPTS, REQUEST, Setting, converse
from bench.engines.runs import Run
from bench.shim import Settings, read_stats
from bench.web import Client

JOB = Path(__file__).with_name("python_job.py")
DONE = "done\n"
TIMED_TOKENS = 256
ROUNDS = 5

Timer = Callable[[int], float]


def _timer(client: Client) -> Timer:
    def decode(seed: int) -> float:
        request = {"prompt": list(PROMPTS[1]), "n_predict": TIMED_TOKENS, "ignore_eos": True}
        reply = client.ask("/completion", request | {"seed": seed})
        return float(reply["timings"]["predicted_per_second"])

    return decode


def _turn(decode: Timer, number: int) -> float:
    """The first request warms the caches, and outlasts the other server's spinning threads."""
    decode(2 * number)
    return decode(2 * number + 1)


def _share(setting: Setting, ours: Timer, other: Timer, whose: str, what: str = "decoding") -> None:
    rounds = [(_turn(ours, number), _turn(other, number)) for number in range(ROUNDS)]
    speed, base = (statistics.median(column) for column in zip(*rounds, strict=True))
    text = f"{speed:.0f} tokens/s, {speed / base:.1%} of {whose} {base:.0f}"
    setting.result.figure(f"{setting.case.name}, {what}", text, share=speed / base)


def _flags(setting: Setting) -> list[str | Path]:
    return ["-m", setting.model, "-c", str(CONTEXT)]


def _share_of_shared(setting: Setting, ours: Timer, shim: Settings | None) -> None:
    shared = setting.runner.rig.llama.programs / llama_server.PROGRAM
    label, what = ("shared", "decoding") if shim else ("shared-vram", "decoding all in VRAM")
    with setting.serving(label, [shared, *_flags(setting)], shim) as server:
        # The other has read a long prompt, whose scratch leaves it a smaller expert cache.
        converse(server.client)
        _share(setting, ours, _timer(server.client), "the shared build's", what)


def static(setting: Setting) -> None:
    """It is timed without GreenBoost too, because two builds can differ in speed by themselves."""
    words = [setting.program, "serve", *_flags(setting)]
    with setting.serving("vram", words, None) as server:
        reference = converse(server.client)
        _share_of_shared(setting, _timer(server.client), None)
    with setting.serving("ours", words, setting.shim) as server:
        rows = converse(server.client)
        _share_of_shared(setting, _timer(server.client), setting.shim)
    assert server.stats
    setting.compare(reference, Run(rows, read_stats(server.stats)))


def python(setting: Setting) -> None:
    command = Command("llama-cpp-python", [setting.program, JOB, setting.model, str(CONTEXT)])
    reference = parse_output(setting.rig("vram").spawner.run(command)).rows
    rig = setting.rig("ours")
    command, stats = rig.under_shim(command, setting.shim)
    with rig.spawner.start(command) as child:

        def decode(seed: int) -> float:
            return float(fields(child.ask(f"{seed} {TIMED_TOKENS}", DONE, lambda: None))["speed"])

        rows = parse_output(child.wait_for(DONE.strip())).rows
        _share_of_shared(setting, decode, setting.shim)
        child.finish()
    setting.compare(reference, Run(rows, read_stats(stats)))


def _answers(client: Client) -> Run:
    """Whole, because a fork gives probabilities in a form of its own."""
    replies = (client.ask("/completion", {"prompt": list(one), **REQUEST}) for one in PROMPTS)
    return Run(
        [
            f"request {turn}, token {at}: {json.dumps(token)}"
            for turn, reply in enumerate(replies)
            for at, token in enumerate(reply["completion_probabilities"])
        ]
    )


def foreign(setting: Setting) -> None:
    """With no option at all, as it should then run just as it does alone."""
    words = [setting.program, *["serve"] * (setting.program.name == "llama"), *_flags(setting)]
    with (
        setting.serving("alone", words, None) as alone,
        setting.serving("ours", words, Settings(report=None)) as ours,
    ):
        found = checks.differs(_answers(alone.client), _answers(ours.client))
        _share(setting, _timer(ours.client), _timer(alone.client), "its own")
        said = [line for line in ours.child.said().splitlines() if line.startswith("greenboost: ")]
    faults = [found] * bool(found)
    if len(said) != 1 or "not recognised" not in said[0]:
        faults += [f"GreenBoost said {len(said)} lines, and should say why in one"]
    setting.result.check(setting.case.name, not faults, "; ".join([*faults, *said]))
