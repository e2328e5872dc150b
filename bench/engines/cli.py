"""The command line."""

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path

from bench import host
from bench.child import Spawner
from bench.cli import exit_status, up_to
from bench.engines.cases import CASES, Case
from bench.engines.installs import INSTALLS
from bench.engines.installs.setting import Install
from bench.engines.runs import Runner
from bench.engines.schedule import Schedule
from bench.report import progress, tally
from bench.rig import Rig
from bench.store import DEFAULT_DIRECTORY, Store

ALL: tuple[Case | Install, ...] = (*CASES, *INSTALLS)
PROGRAMS = {
    "--ollama": "ollama's program",
    "--static": "a static llama, as llama.cpp's installer gives",
    "--python": "a Python that has llama-cpp-python",
    "--foreign": "the llama-server of ik_llama.cpp, or of another fork",
    "--rpc-server": "llama.cpp's server for RPC, with its llama-server beside it",
}


def _programs(args: argparse.Namespace) -> dict[str, Path | None]:
    return {option: getattr(args, option[2:].replace("-", "_")) for option in PROGRAMS}


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python3 -m bench.engines",
        description="Compares llama.cpp's results under GreenBoost with those all in VRAM.",
        epilog="cases:\n" + "\n".join(f"  {case.name:15}{case.summary}" for case in ALL),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help="cases to run (default: all)")
    add("--llama", metavar="DIR", type=Path, required=True, help="its prefix or source tree")
    add("--build", metavar="DIR", type=Path, default="build", help="GreenBoost's (default: build)")
    for option, program in PROGRAMS.items():
        add(option, metavar="FILE", type=Path, help=f"{program}, for its case")
    add("--disk", metavar="DIR", type=Path, help="not a tmpfs (default: the build directory)")
    add("--models", metavar="DIR", type=Path, default=DEFAULT_DIRECTORY, help="(%(default)s)")
    add("--keep", action="store_true", help="leave the models for the next run")
    add("--logs", metavar="DIR", type=Path, help="keep each run's debug log and statistics here")
    add("--jobs", metavar="N", type=up_to(256), help="runs at once (default: one a processor)")
    add("--timeout", metavar="SECONDS", type=up_to(86400), default=90, help="a run's (default: 90)")
    args = parser.parse_intermixed_args(argv)
    known = [case.name for case in ALL]
    for name in args.cases:
        if name not in known:
            parser.error(f'unknown case "{name}": expected one of {", ".join(known)}')
    for option, path in _programs(args).items():
        if path and not path.is_file():
            parser.error(f"{option}: {path} is not a file")
    if args.disk and not args.disk.is_dir():
        parser.error(f"--disk: {args.disk} is not a directory")
    return args


def _run(args: argparse.Namespace) -> bool:
    cases = [case for case in CASES if not args.cases or case.name in args.cases]
    installs = [case for case in INSTALLS if not args.cases or case.name in args.cases]
    files = [model for case in ALL if case in (*cases, *installs) for model in case.files]
    store = Store(args.models)
    if args.logs:
        args.logs.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="greenboost-engines-") as scratch:
        rig = Rig(args.llama, args.build, Spawner(args.timeout, quiet=True), Path(scratch))
        progress(rig.card.description)
        runner = Runner(rig, store, (args.disk or args.build).absolute(), args.ollama, args.logs)
        try:
            results = Schedule(runner, int(args.jobs or host.processors())).run(cases)
            results += [install.run(runner, _programs(args)) for install in installs]
        finally:
            for model in [] if args.keep else files:
                store.remove(model)
    for status in "skipped", "failed":
        if names := [result.name for result in results if result.status == status]:
            print(f"{status.capitalize()}: {' '.join(names)}")
    print(tally(results), flush=True)
    return all(result.status != "failed" for result in results)


def main(argv: Sequence[str] | None = None) -> int:
    args = _parse(argv)
    return exit_status(lambda: _run(args))
