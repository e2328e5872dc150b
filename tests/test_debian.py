"""The tests' own way of getting Debian's packages."""

import fcntl
from pathlib import Path

import pytest

from tests.vm import debian


def test_no_apt_runs_while_another_process_could_update(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    alone = []

    def output(*command: str, cwd: Path | None = None) -> str:
        with open(tmp_path / "apt-bookworm.lock") as lock, pytest.raises(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        alone.append(next(word for word in command[1:] if not word.startswith("-")))
        return ""

    monkeypatch.setattr(debian, "output", output)
    monkeypatch.setattr(debian, "mirror", lambda: "file:/nowhere")
    archive = debian.Archive("bookworm", tmp_path)
    archive.dependencies("bookworm", "make")
    archive.unpack(["make"], tmp_path / "root")
    assert alone == ["update", "depends", "download"]
