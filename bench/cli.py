"""The command line."""

import argparse
import signal
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from pathlib import Path

from bench import BenchError, catalogue
from bench.child import Spawner
from bench.digests import Digests
from bench.rig import Rig
from bench.runner import CASES, HEADLINE, run_cases
from bench.store import DEFAULT_DIRECTORY, Store
from bench.suite import Suite
from bench.units import parse_size


def up_to(limit: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < float(text) <= limit:
            raise argparse.ArgumentTypeError(f"{text} is not above 0 and at most {limit:g}")
        return float(text)

    return number


def _size(text: str) -> int:
    try:
        return parse_size(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python3 -m bench",
        description="Measures GreenBoost against llama.cpp's best own settings, on the first GPU.",
        epilog="cases, in the order in which they run:\n"
        + "\n".join(f"  {case.name:23}{case.summary}" for case in CASES),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )

    def add(flag: str, value: str, kind: Callable[[str], object], text: str, default: str) -> None:
        text += f" (default: {default})" if default else ""
        parser.add_argument(flag, metavar=value, type=kind, default=default or None, help=text)

    text = f'cases to run, or "all" (default: {" ".join(HEADLINE)})'
    parser.add_argument("cases", nargs="*", metavar="CASE", help=text)
    add("--llama", "DIR", Path, "llama.cpp's install prefix or source tree", "")
    add("--build", "DIR", Path, "GreenBoost's build directory", "build")
    add("--scale", "SHARE", up_to(1), "share of the large models' layers and budgets", "1")
    add("--vram", "SIZE", _size, "use this budget, unscaled, in place of each case's own", "")
    add("--text-model", "FILE", Path, "a trained GGUF model, for the text case", "")
    add("--ollama", "FILE", Path, "ollama's program, for its cases", "")
    add("--disk", "DIR", Path, "on a fast disk, with room for two copies of a model", "")
    add("--models", "DIR", Path, "where models are written", DEFAULT_DIRECTORY)
    add(
        "--timeout",
        "SECONDS",
        up_to(86400),
        "limit for each child process, or each job of one",
        "240",
    )
    add("--json", "FILE", Path, "also write the results here", "")
    add("--log", "FILE", Path, "write each child's command line, speeds and stderr here", "")
    parser.add_argument("--keep", action="store_true", help="leave the models for the next run")
    parser.add_argument(
        "--skip",
        action="append",
        default=[],
        choices=("peer", "cache", "offload", "routing", "plan"),
        help="leave out both of the engine's own ways or one of them, the measurement of the "
        "routing, or the cost model's figures; can be repeated",
    )
    parser.add_argument(
        "--write",
        choices=catalogue.catalogue(1),
        metavar="MODEL",
        help="only write this model and print its path: %(choices)s",
    )
    return parser


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _parser()
    args = parser.parse_intermixed_args(argv)
    known = [case.name for case in CASES]
    args.cases = known if args.cases == ["all"] else args.cases or HEADLINE
    for name in args.cases:
        if name not in known:
            parser.error(f'unknown case "{name}": expected one of {", ".join(known)}')
    if not args.llama and not args.write:
        parser.error("--llama DIR is required")
    for flag, path in (("--text-model", args.text_model), ("--ollama", args.ollama)):
        if path and not path.is_file():
            parser.error(f"{flag}: {path} is not a file")
    if args.disk and not args.disk.is_dir():
        parser.error(f"--disk: {args.disk} is not a directory")
    return args


def _run(args: argparse.Namespace) -> bool:
    models = catalogue.catalogue(args.scale)
    store = Store(args.models)
    if args.write:
        with redirect_stdout(sys.stderr):
            path = store.provide(models[args.write])
        print(path)
        return True

    # Now, so that a path which cannot be written does not waste a run.
    for path in filter(None, (args.json, args.log)):
        path.write_text("")
    with tempfile.TemporaryDirectory(prefix="greenboost-bench-") as scratch:
        rig = Rig(args.llama, args.build, Spawner(args.timeout, args.log), Path(scratch))
        digests = Digests(rig, store.directory)
        skip = frozenset(args.skip)
        suite = Suite(
            rig,
            store,
            digests,
            models,
            args.scale,
            args.vram,
            args.text_model,
            skip,
            args.ollama,
            args.disk,
        )
        return run_cases(suite, args.cases, args.keep, args.json)


def _stop(number: int, frame: object) -> None:
    """As for Ctrl-C, but once: `timeout` signals twice, and the second would cut the report."""
    signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def exit_status(run: Callable[[], bool]) -> int:
    """Returns 0 if no case failed, 1 if one did, and 2 if none could be run."""
    previous = signal.signal(signal.SIGTERM, _stop)
    try:
        return 0 if run() else 1
    except (BenchError, OSError) as error:
        print(f"bench: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("bench: interrupted", file=sys.stderr)
        return 2
    finally:
        signal.signal(signal.SIGTERM, previous)


def main(argv: Sequence[str] | None = None) -> int:
    args = _parse(argv)
    return exit_status(lambda: _run(args))
