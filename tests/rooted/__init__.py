"""A made-up machine for greenboost-rooted, which machine.c describes."""

from collections.abc import Mapping
from pathlib import Path

from tests.harness import Result, Runner


def put(root: Path, files: Mapping[str, object]) -> None:
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{content}\n")


def rooted(run: Runner, *args: object, tool: Path | None = None, **env: object) -> Result:
    env = {"TEST_ROOT": run.home / "root"} | env
    return run(tool or run.directory / "greenboost-rooted", *args, env=env, shim=False)
