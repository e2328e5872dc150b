"""The command line."""

import argparse
import sys
import zipfile
from pathlib import Path

import numpy as np

from bench import BenchError
from bench.routing import policies, record

SHIMS_LIFE = 24
HALF_LIVES = (4, SHIMS_LIFE, 256)  # in tokens


def compare(
    routing: policies.Routing, forecast: policies.Routing, experts: int, shares: list[float]
) -> None:
    tokens, layers, used = routing.shape
    wanted = policies.launches(routing, experts)
    candidates = {
        "Least recent": policies.least_recent,
        **{f"Half-life {life}": policies.least_frequent(life * layers) for life in HALF_LIVES},
        "Optimum": policies.optimum(wanted),
    }
    print(f"Hits over {tokens} tokens, {layers} layers, and {used} of {experts} experts:\n")
    print(f"| Cached | {' | '.join(candidates)} | First guess right |")
    print(f"{'|---' * (2 + len(candidates))}|")
    forecasts = policies.launches(forecast[:, :, : 2 * used], experts)
    for share in shares:
        slots = max(used, round(share * layers * experts))
        missed = [policies.misses(wanted, slots, policy) for policy in candidates.values()]
        rates = " | ".join(f"{1 - count / routing.size:.1%}" for count in missed)
        right = policies.foreseen(wanted, forecasts, slots, candidates[f"Half-life {SHIMS_LIFE}"])
        print(f"| {share:.1%} | {rates} | {right:.1%} |", flush=True)


def load(path: Path) -> tuple[policies.Routing, policies.Routing, int]:
    try:
        with np.load(path) as trace:
            return trace["routing"], trace["forecast"], int(trace["experts"])
    except (OSError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise BenchError(f"{path} is not a trace; --record writes one: {error}") from error


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="python3 -m bench.routing",
        description="Compares eviction policies on a trained model's routing. Needs no GPU.",
    )
    parser.add_argument("trace", type=Path, metavar="TRACE", help="the file of routing")
    parser.add_argument("--record", metavar="MODEL", help="first write it, from a hub or a folder")
    parser.add_argument("--used", type=int, metavar="N", help="only each token's N first experts")
    parser.add_argument(
        "--cached", type=float, nargs="+", default=[1 / 4, 1 / 3, 1 / 2], metavar="SHARE"
    )
    args = parser.parse_args(argv)
    if not all(0 < share <= 1 for share in args.cached) or (
        args.used is not None and args.used < 1
    ):
        parser.error("a SHARE is above 0 and at most 1, and N is at least 1")
    try:
        if args.record:
            routing, forecast, experts = record.record(args.record, tokens=384)
            with args.trace.open("wb") as file:
                np.savez(file, routing=routing, forecast=forecast, experts=experts)
        routing, forecast, experts = load(args.trace)
    except (BenchError, OSError) as error:
        print(f"bench: {error}", file=sys.stderr)
        return 1
    compare(routing[:, :, : args.used], forecast, experts, args.cached)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
