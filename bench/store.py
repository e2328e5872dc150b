"""The model directory: writes what is missing, and reuses what is there."""

import hashlib
import shutil
import time
from collections.abc import Collection
from pathlib import Path

from bench import BenchError, fill, passage, story, writer
from bench.report import progress
from bench.shapes import Model
from bench.units import size_text

DEFAULT_DIRECTORY = "/dev/shm/greenboost-bench"


def _stem(model: Model) -> str:
    """Names the family, and changes with anything that changes its bytes."""
    digest = hashlib.sha256(repr((model, passage.pieces())).encode())
    for module in (fill, passage, story, writer):
        digest.update(Path(str(module.__file__)).read_bytes())
    return f"{model.family}-{digest.hexdigest()[:8]}"


class Store:
    def __init__(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory

    def path_of(self, model: Model) -> Path:
        return self.directory / f"{_stem(model)}.gguf"

    def provide(self, model: Model) -> Path:
        path = self.path_of(model)
        if path.exists():
            return path

        start = time.monotonic()
        self.remove(model)
        self.require_room([model])
        # Only a finished file ever has a model's name.
        partial = path.with_suffix(".partial")
        try:
            writer.write_model(model, partial)
            partial.rename(path)
        finally:
            partial.unlink(missing_ok=True)
        progress(f"wrote {path.name}, {size_text(model.size)}, {time.monotonic() - start:.1f} s")
        return path

    def remove(self, model: Model) -> None:
        """Deletes the family's files, with their cached digests and outdated versions."""
        for path in self.directory.glob(f"{model.family}-{'[0-9a-f]' * 8}.*"):
            path.unlink()

    def require_room(self, models: Collection[Model]) -> None:
        """They are written through mappings, so a full directory would be a SIGBUS."""
        missing = [model for model in models if not self.path_of(model).exists()]
        size, free = sum(model.size for model in missing), shutil.disk_usage(self.directory).free
        if free < size:
            raise BenchError(
                f"{' with '.join(model.family for model in missing)} needs {size_text(size)}, and "
                f"{self.directory} has {size_text(free)} free; choose another --models directory"
            )
