"""One run of a case, all in VRAM or under GreenBoost."""

import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from bench import llama_server, ollama
from bench.child import Command
from bench.digests import NO_GRAPHS, parse_output
from bench.engines import slots, speculation
from bench.engines.cases import LONG_CONTEXT, Case, Program
from bench.ollama_cases import CONTEXT, PROMPT, TOKENS
from bench.rig import Rig
from bench.shim import FAST_PATH_SAID, Settings, Stats, read_stats
from bench.store import Store
from bench.units import MIB
from bench.weights import weights_of

# The logits program's own batches follow these tokens, and nearly fill the context.
FILLED = LONG_CONTEXT - 1536
# Beyond the largest layer, for scratch. The disk's cache then holds one or two layers.
SPARE_RAM = 256 * MIB


@dataclass(frozen=True)
class Run:
    rows: list[str]  # "WHERE: VALUE", for each row of logits or token of an answer
    # ollama kills its runner, which so leaves no statistics, but only what it has logged.
    stats: Stats | None = None
    fast_path_logged: bool = False
    drafts: speculation.Drafts | None = None
    draft_spilled: bool = False


@dataclass(frozen=True)
class Runner:
    rig: Rig
    store: Store
    disk: Path
    ollama: Path | None
    logs: Path | None

    def settings(self, case: Case) -> Settings:
        debug = self.logs or case.drafting_bytes
        return Settings(
            vram=case.budget,
            ram=max(weights_of(case.model).layers) + SPARE_RAM if case.disk else None,
            disk=self.disk if case.directory else None,
            verify=case.verify,
            log="debug" if debug else "info" if case.program == Program.OLLAMA else None,
        )

    def run(self, case: Case, label: str, shimmed: bool, graphs: bool = True) -> Run:
        log = self.logs / f"{case.name}.{label}.log" if self.logs else None
        if log:
            log.write_text("")
        rig = self.rig.logging_to(log)
        settings = self.settings(case) if shimmed else None
        if case.program == Program.OLLAMA:
            return self._ollama(rig, case, settings)
        drafts, said = None, ""
        if case.drafting_bytes:
            rows, drafts, stats, said = self._drafting(rig, case, settings)
        elif case.program == Program.SERVER:
            rows, stats = self._server(rig, case, settings)
        else:
            rows, stats = self._logits(rig, case, settings, graphs)
        if log and stats and stats.exists():
            shutil.copy(stats, log.with_suffix(".json"))
        spilled = bool(drafts and settings) and speculation.spilled(said)
        return Run(rows, read_stats(stats) if stats else None, drafts=drafts, draft_spilled=spilled)

    def _logits(
        self, rig: Rig, case: Case, settings: Settings | None, graphs: bool
    ) -> tuple[list[str], Path | None]:
        argv: list[str | Path] = [rig.llama.logits, rig.llama.programs]
        argv += [self.store.path_of(case.model), f"kv-type={case.kv_type}", "threads=1"]
        argv += [f"adapter={self.store.path_of(case.adapter)}"] if case.adapter else []
        argv += ["unmapped=1"] if case.unmapped else []
        argv += [f"filled={FILLED}"] if case.kv_budget else []
        command, stats = Command("logits", argv, {NO_GRAPHS: None if graphs else "1"}), None
        if settings:
            command, stats = rig.under_shim(command, settings)
        return parse_output(rig.spawner.run(command)).rows, stats

    def _server(
        self, rig: Rig, case: Case, settings: Settings | None
    ) -> tuple[list[str], Path | None]:
        saved = Path(tempfile.mkdtemp(dir=rig.scratch))
        flags = [*slots.FLAGS, "-c", str(LONG_CONTEXT), "--slot-save-path", f"{saved}/"]
        with llama_server.serving(rig, self.store.path_of(case.model), settings, flags) as server:
            return list(slots.converse(server.client, saved)), server.stats

    def _drafting(
        self, rig: Rig, case: Case, settings: Settings | None
    ) -> tuple[list[str], speculation.Drafts, Path | None, str]:
        flags = speculation.flags(self.store.path_of(case.draft) if case.draft else None)
        with llama_server.serving(rig, self.store.path_of(case.model), settings, flags) as server:
            return *speculation.converse(server.client), server.stats, server.child.said()

    def _ollama(self, rig: Rig, case: Case, settings: Settings | None) -> Run:
        assert self.ollama
        paths = {case.name: self.store.path_of(case.model)}
        context = {"OLLAMA_CONTEXT_LENGTH": str(CONTEXT)}
        with ollama.serving(rig, self.ollama, paths, settings, **context) as served:
            tokens = served.generate(case.name, PROMPT, TOKENS)["logprobs"]
            logged = served.server.has_said(FAST_PATH_SAID)
            served.unload(case.name)
        rows = [f"token {at}: {one['token']} {one['logprob']}" for at, one in enumerate(tokens)]
        return Run(rows, fast_path_logged=logged)
