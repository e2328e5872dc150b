"""make test-gpu promises to need only pytest, on a host where nothing can be installed."""

import os
import subprocess
import sys
from pathlib import Path

from tests.harness import TOP

ELSEWHERE = ("gguf", "numpy", "rattler", "yaml")


def test_its_tests_can_be_collected_with_pytest_alone(tmp_path: Path) -> None:
    for name in ELSEWHERE:
        (tmp_path / f"{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})\n")
    env = os.environ | {"TEST_GPU": "1", "TEST_BUILDS": "release", "PYTHONPATH": str(tmp_path)}
    command = [sys.executable, "-m", "pytest", "--collect-only"]
    done = subprocess.run(command, cwd=TOP, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert "tests/test_host.py" in done.stdout
