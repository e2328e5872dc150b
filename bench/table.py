"""Prints the table of docs/planning.md: python3 -m bench.table [GREENBOOST]. It needs no GPU."""

import json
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


def _plan(greenboost: Path, model: Path, link: int, ram: int) -> Any:
    speeds = (f"--link-speed={link}", f"--ram-speed={ram}")
    return json.loads(
        subprocess.check_output([greenboost, "plan", "--json", *MACHINE, *speeds, model])
    )


def _speeds(plan: Any) -> str:
    ours, theirs = (plan["empty"][side]["tokens_per_second"] for side in ("greenboost", "engine"))
    mark = "**" if plan["choice"] == "greenboost" else ""
    return f"{mark}{ours:.1f}{mark} / {theirs:.1f}"


def _break_even(plan: Any) -> str:
    rate = plan["empty"]["greenboost"]["break_even_hit_rate"]
    return "None" if rate is None else f"{rate:.0%}"


def table(greenboost: Path) -> str:
    lines = ["| Link | RAM | 32 GB MoE | Its break-even hit rate | 19 GB dense |", "|---" * 5 + "|"]
    models = catalogue(1)
    with tempfile.TemporaryDirectory() as scratch:
        paths = [write_outline(models[n], Path(scratch, n)) for n in ("moe", "dense")]
        for link_name, link in LINKS.items():
            for ram_name, ram in RAMS.items():
                moe, dense = (_plan(greenboost, path, link, ram) for path in paths)
                cells = [f"{link_name}, {link} GB/s", f"{ram_name}, {ram} GB/s"]
                cells += [_speeds(moe), _break_even(moe), _speeds(dense)]
                lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(table(Path(sys.argv[1] if len(sys.argv) > 1 else "build/greenboost")))
