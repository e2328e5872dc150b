"""Prints the table of docs/planning.md: python3 -m bench.table [GREENBOOST]. It needs no GPU."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from bench.catalogue import catalogue
from bench.outline import write_outline

# A 12 GB card that drives a desktop, in a machine with 64 GB.
MACHINE = ("--vram=10.5G", "--vram-speed=360", "--ram=48G", "--accel=on")
# In GB/s: sixteen lanes, and two channels of DDR4-3200 or DDR5-6000.
LINKS = {"PCIe 3": 12, "PCIe 4": 24, "PCIe 5": 48}
RAMS = {"DDR4": 45, "DDR5": 75}
MODELS = {"hybrid": "21 GB hybrid MoE", "moe": "32 GB MoE", "dense": "19 GB dense"}


def _plan(greenboost: Path, model: Path, link: int, ram: int) -> Any:
    speeds = (f"--link-speed={link}", f"--ram-speed={ram}")
    # What this user's runs have taught GreenBoost must not change the table.
    env = os.environ | {"XDG_CACHE_HOME": str(model.parent)}
    command: list[str | Path] = [greenboost, "plan", "--json", *MACHINE, *speeds, model]
    return json.loads(subprocess.check_output(command, env=env))


def _speeds(plan: Any) -> str:
    sides = (plan["usual"][side] for side in ("greenboost", "engine", "engine_cache"))
    ours, *theirs = (f"{side['tokens_per_second']:.1f}" for side in sides if side)
    mark = "" if plan["stands_aside"] else "**"
    return " / ".join([f"{mark}{ours}{mark}", *theirs])


def table(greenboost: Path) -> str:
    lines = [f"| Link | RAM | {' | '.join(MODELS.values())} |", "|---" * (2 + len(MODELS)) + "|"]
    models = catalogue(1)
    with tempfile.TemporaryDirectory() as scratch:
        paths = [write_outline(models[name], Path(scratch, name)) for name in MODELS]
        for link_name, link in LINKS.items():
            for ram_name, ram in RAMS.items():
                cells = [f"{link_name}, {link} GB/s", f"{ram_name}, {ram} GB/s"]
                cells += [_speeds(_plan(greenboost, path, link, ram)) for path in paths]
                lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(table(Path(sys.argv[1] if len(sys.argv) > 1 else "build/greenboost")))
