"""Running a command under GreenBoost, and reading what GreenBoost did."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from bench import BenchError
from bench.child import Command
from bench.units import size_option

FAST_PATH_SAID = "the fast path is in use"


@dataclass(frozen=True)
class Settings:
    vram: int | None = None
    ram: int | None = None
    verify: bool = False
    backend: str | None = None
    # With None, the cost model may leave the job to llama.cpp.
    report: str | None = "all"
    link_speed: int | None = None
    disk: Path | None = None
    log: str | None = None
    # LD_PRELOAD alone, without the greenboost command or any option.
    bare: bool = False

    def flags(self) -> list[str]:
        flags = ["--vram", size_option(self.vram)] if self.vram else []
        flags += ["--ram", size_option(self.ram)] if self.ram else []
        flags += ["--disk", str(self.disk)] if self.disk else []
        flags += ["--backend", self.backend] if self.backend else []
        flags += ["--report", self.report] if self.report else []
        flags += ["--link-speed", str(self.link_speed)] if self.link_speed else []
        flags += ["--log", self.log] if self.log else []
        return flags + (["--accel", "verify"] if self.verify else [])


def wrap(command: Command, settings: Settings, build: Path, stats: Path) -> Command:
    if not settings.bare:
        # In one ledger, runs that are side by side would count against each other's --ram.
        ledger = ["--ledger", str(stats.with_suffix(".ledger"))] if settings.ram else []
        flags = [*settings.flags(), *ledger, "--stats", str(stats)]
        prefix = [str(build / "greenboost"), "run", *flags, "--"]
        return Command(command.label, [*prefix, *command.argv], command.env)

    inherited = [name for name in os.environ if name.startswith("GREENBOOST_")]
    env: dict[str, str | None] = {name: None for name in inherited if name != "GREENBOOST_LOG"}
    env["LD_PRELOAD"] = str(build / "libgreenboost_cuda.so")
    env["GREENBOOST_STATS"] = str(stats)
    return Command(command.label, command.argv, {**command.env, **env})


@dataclass(frozen=True)
class Stats:
    peak_vram: int
    peak_ram: int
    peak_disk: int
    disk_cache: int
    disk_read: int
    disk_written: int
    launches: dict[str, int]
    cache_bytes: int
    lookups: int
    misses: int
    fetched_bytes: int
    gathered_bytes: int
    verified: int
    differences: int
    probation: dict[str, int]  # empty for a GreenBoost that has none, as when two are compared

    @property
    def hit_rate(self) -> float:
        return 1 - self.misses / self.lookups if self.lookups else 0.0

    @property
    def used_staging(self) -> bool:
        return any(self.launches[path] for path in ("staged", "prefetched", "gathered"))

    @property
    def used_cache(self) -> bool:
        return self.lookups > 0

    def launches_text(self) -> str:
        counts = (f"{count} {path.replace('_', ' ')}" for path, count in self.launches.items())
        return ", ".join(counts)

    def probation_text(self) -> str:
        return "probation " + ", ".join(f"{count} {end}" for end, count in self.probation.items())


def read_stats(path: Path) -> Stats:
    try:
        stats = json.loads(path.read_text())
        cache = stats["expert_cache"]
        return Stats(
            peak_vram=stats["peak_bytes"]["vram"],
            peak_ram=stats["peak_bytes"]["ram"],
            peak_disk=stats["peak_bytes"]["disk"],
            disk_cache=stats["disk"]["cache_peak_bytes"],
            disk_read=stats["disk"]["read_bytes"],
            disk_written=stats["disk"]["written_bytes"],
            launches=stats["launches"],
            cache_bytes=cache["peak_bytes"],
            lookups=cache["lookups"],
            misses=cache["misses"],
            fetched_bytes=cache["fetched_bytes"],
            gathered_bytes=cache["gathered_bytes"],
            verified=stats["verify"]["launches"],
            differences=stats["verify"]["differences"],
            probation=stats.get("probation", {}),
        )
    except FileNotFoundError as error:
        raise BenchError("GreenBoost wrote no stats, so it was not in use") from error
    except (ValueError, KeyError) as error:
        raise BenchError(f"GreenBoost's stats cannot be read: {error!r}") from error
