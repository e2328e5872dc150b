"""The command line."""

import argparse
import sys
from pathlib import Path

import numpy as np

from bench import BenchError
from bench.routing import policies, record, traces

SHIMS = "GreenBoost"
HALF_LIFE = 24  # in tokens
# For each request that is recorded.
TOKENS = 200


def compare(trace: traces.Trace, used: int | None, shares: list[float]) -> None:
    routing, experts = trace.routing[:, :, :used], trace.experts
    tokens, layers, used = routing.shape
    wanted = policies.launches(routing, experts)
    candidates = {
        "Least recent": policies.LEAST_RECENT,
        f"Half-life {HALF_LIFE}": policies.least_frequent(HALF_LIFE * layers),
        "llama.cpp": policies.classes_over_age(layers),
        SHIMS: policies.uses_over_age(layers),
        "Optimum": policies.optimum(wanted),
    }
    forecasts = []
    if trace.forecast is not None:
        forecasts = policies.launches(trace.forecast[:, :, : 2 * used], experts)
    head = ["Cached", *candidates, *["First guess right"] * bool(forecasts)]
    print(f"Hits over {tokens} tokens, {layers} layers, and {used} of {experts} experts:\n")
    print(f"| {' | '.join(head)} |\n{'|---' * len(head)}|")
    for share in shares:
        slots = max(used, round(share * layers * experts))
        missed = [policies.misses(wanted, slots, policy) for policy in candidates.values()]
        cells = [share, *(1 - count / routing.size for count in missed)]
        if forecasts:
            cells.append(policies.foreseen(wanted, forecasts, slots, candidates[SHIMS]))
        print(f"| {' | '.join(f'{cell:.1%}' for cell in cells)} |", flush=True)


def compare_behind(trace: traces.Trace, used: int | None, shares: list[float], ram: float) -> None:
    routing = trace.routing[:, :, :used]
    _tokens, layers, used = routing.shape
    wanted, policy = policies.launches(routing, trace.experts), policies.uses_over_age(layers)
    in_ram = round(ram * layers * trace.experts)
    print(f"Experts read from disk, with {ram:.1%} of them in RAM:\n")
    print(f"| In VRAM | RAM keeps copies | {SHIMS} | One cache |\n{'|---' * 4}|")
    for share in shares:
        slots = max(used, round(share * layers * trace.experts))
        reads = [policies.disk_reads(wanted, slots, policy, in_ram, way) for way in (False, True)]
        reads.append(policies.misses(wanted, slots + in_ram, policy))
        cells = [share, *(count / routing.size for count in reads)]
        print(f"| {' | '.join(f'{cell:.1%}' for cell in cells)} |", flush=True)


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="python3 -m bench.routing",
        description="Compares eviction policies on a trained model's routing. Needs no GPU.",
    )
    formats = "as --record writes it, or BigMoeOnEdge's .csv, or WASTE's .jsonl"
    parser.add_argument("trace", type=Path, metavar="TRACE", help=f"the file of routing: {formats}")
    parser.add_argument("--record", metavar="MODEL", help="first write it, from a hub or a folder")
    parser.add_argument("--used", type=int, metavar="N", help="only each token's N first experts")
    parser.add_argument(
        "--cached", type=float, nargs="+", default=[1 / 4, 1 / 3, 1 / 2], metavar="SHARE"
    )
    behind = "show reads of the disk instead, where RAM caches so much"
    parser.add_argument("--ram", type=float, metavar="SHARE", help=behind)
    args = parser.parse_args(argv)
    shares = args.cached + [args.ram] * (args.ram is not None)
    if not all(0 < share <= 1 for share in shares) or (args.used is not None and args.used < 1):
        parser.error("a SHARE is above 0 and at most 1, and N is at least 1")
    if args.record and args.trace.suffix in (".csv", ".jsonl"):
        parser.error(f"--record writes no {args.trace.suffix} file; name one that ends in .npz")
    try:
        if args.record:
            routing, forecast, experts = record.record(args.record, TOKENS)
            with args.trace.open("wb") as file:
                np.savez(file, routing=routing, forecast=forecast, experts=experts)
        trace = traces.load(args.trace)
    except (BenchError, OSError) as error:
        print(f"bench: {error}", file=sys.stderr)
        return 1
    if args.ram:
        compare_behind(trace, args.used, args.cached, args.ram)
    else:
        compare(trace, args.used, args.cached)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
