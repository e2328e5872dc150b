"""Another program takes VRAM in steps while a model decodes, and then exits."""

import statistics

from bench import BenchError
from bench.child import Child, Command
from bench.digests import parse_output
from bench.jobs import Job, parse_speeds, run_native
from bench.logits_cases import BUSY_CARD_FIXED, BUSY_CARD_FREE
from bench.report import Result
from bench.shim import Settings, read_stats
from bench.suite import Suite, check_fast_path, check_same
from bench.units import GIB, size_option, size_text

TAKEN = 2 * GIB
TAKEN_IN = 8
# A desktop's. The rival's own context needs more than a card without a display leaves.
HEADROOM = GIB
# Each of about two seconds. The rival comes after the first figure, and stays for the second.
COMES, STAYS_UNTIL, ROUNDS = 6, 14, 24
MOE_STEPS, DENSE_STEPS = 128, 12
# Rounds of which a speed is the median, and those that are left for growing back.
SAMPLED, RECOVERY = 3, 3


def _await_rounds(model: Child, least: int) -> int:
    """Returns how many have ended."""

    def ended() -> int:
        return model.wait_for("speed decode").count("speed decode")

    model.wait_until(lambda: ended() >= least)
    return ended()


def _show_speeds(result: Result, output: str, left: int) -> None:
    samples = parse_speeds(output)["decode"].samples
    before, beside, after = (
        statistics.median(samples[end - SAMPLED : end]) for end in (COMES, left, ROUNDS)
    )
    result.figure("Decode before, and beside it", f"{before:.1f}, {beside:.1f} tokens/s")
    if left + RECOVERY + SAMPLED > ROUNDS:
        raise BenchError(f"the rival left only after round {left} of {ROUNDS}")
    text = f"{after:.1f} tokens/s, **{after / before:.1%}** of before"
    result.figure("Decode after it has gone", text, share=after / before, rounds=samples)


def rival(suite: Suite, result: Result, name: str) -> None:
    rig = suite.rig
    path, weights = suite.model(name)
    steps = round((MOE_STEPS if weights.is_moe else DENSE_STEPS) / suite.scale)
    job = Job((ROUNDS + 1) * steps, steps=steps, rounds=ROUNDS)
    rig.card.require_room(weights.gpu + job.context * weights.kv_token)
    native = run_native(rig, path, job)

    argv = [str(rig.timed), str(rig.llama.programs), str(path), *job.arguments()]
    command = Command("timed, GreenBoost", argv, {"GREENBOOST_HEADROOM": size_option(HEADROOM)})
    command, stats = rig.under_shim(command, Settings())
    fixed = BUSY_CARD_FIXED + HEADROOM // 2
    step = suite.scaled(TAKEN // TAKEN_IN)
    with (
        rig.card.held_except(fixed + suite.scaled(BUSY_CARD_FREE - fixed)),
        rig.spawner.start(command) as model,
    ):
        _await_rounds(model, COMES)
        with rig.card.taken_in_steps(step, TAKEN_IN) as taken:
            text = f"{size_text(taken)} in steps of {size_text(step)}"
            result.check("The other program got its VRAM", taken == step * TAKEN_IN, text)
            left = _await_rounds(model, STAYS_UNTIL)
        output = model.finish()

    figures = read_stats(stats)
    check_same(result, native.output, parse_output(output), figures, "Logits match throughout")
    check_fast_path(result, "Fast path used", weights.is_moe, figures, prompt=False)
    _show_speeds(result, output, left)
