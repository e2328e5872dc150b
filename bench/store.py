"""The model directory: writes what is missing, and reuses what is there."""

import hashlib
import shutil
import time
from pathlib import Path

from bench import BenchError, fill, writer
from bench.report import progress
from bench.shapes import Model
from bench.units import size_text

DEFAULT_DIRECTORY = "/dev/shm/greenboost-bench"


def _stem(model: Model) -> str:
    """Names the family, and changes with anything but the skew that changes its bytes."""
    digest = hashlib.sha256(repr((model.architecture, model.metadata, model.tensors)).encode())
    for module in (fill, writer):
        digest.update(Path(str(module.__file__)).read_bytes())
    return f"{model.family}-{digest.hexdigest()[:8]}"


class Store:
    def __init__(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory

    def path_of(self, model: Model) -> Path:
        return self.directory / f"{_stem(model)}-skew{model.skew:g}.gguf"

    def provide(self, model: Model) -> Path:
        path = self.path_of(model)
        if path.exists():
            return path

        start = time.monotonic()
        sibling = next(self.directory.glob(f"{_stem(model)}-skew*.gguf"), None)
        # Only a finished file ever has a model's name.
        partial = self.directory / f"{_stem(model)}-skew.partial"
        try:
            if sibling:
                sibling.rename(partial)
                writer.write_routers(model, partial)
            else:
                self.remove(model)
                self._require_room(model)
                writer.write_model(model, partial)
            partial.rename(path)
        finally:
            partial.unlink(missing_ok=True)
        action = "changed the routers to make" if sibling else "wrote"
        progress(f"{action} {path.name}, {size_text(model.size)}, {time.monotonic() - start:.1f} s")
        return path

    def remove(self, model: Model) -> None:
        """Deletes the family's files, with their cached digests and outdated versions."""
        for path in self.directory.glob(f"{model.family}-{'[0-9a-f]' * 8}-skew*"):
            path.unlink()

    def _require_room(self, model: Model) -> None:
        free = shutil.disk_usage(self.directory).free
        if free < model.size:
            raise BenchError(
                f"{model.family} needs {size_text(model.size)}, and {self.directory} has "
                f"{size_text(free)} free; choose another --models directory or a smaller --scale"
            )
