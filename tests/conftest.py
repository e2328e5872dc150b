"""The `run` and `disk` fixtures, the markers, and the line of totals."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.harness import BUILD, BUILDS, KERNELS, ON_GPU, USUAL_BUILDS, Runner, is_tmpfs

# These touch no driver, and a GPU host may lack what they need.
NO_DRIVER = ["test_abi.py", "test_bench*.py", "test_lint.py", "test_unit.py", "test_vm.py"]
NO_DRIVER += ["test_old_libc.py", "test_swap_vm.py", "test_plan.py", "test_report.py"]
NO_DRIVER += ["test_debian.py", "test_docs.py", "test_install.py", "test_packages.py"]
NO_DRIVER += ["test_ggml.py", "test_layers.py", "test_ollama_store.py"]
NO_DRIVER += [
    "test_compare.py",
    "test_dry_run.py",
    "test_dist.py",
    "test_gpu_host.py",
    "test_distributions.py",
]
collect_ignore_glob = NO_DRIVER if ON_GPU else []


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "build" not in metafunc.fixturenames:
        return
    marker = metafunc.definition.get_closest_marker("builds")
    chosen = [build for build in BUILDS if build in (marker.args if marker else USUAL_BUILDS)]
    # Between them, those two run the default backend and the release build's programs.
    if not marker and {"asan", "memfd"} <= set(chosen):
        chosen = [build for build in chosen if build != "release"]
    metafunc.parametrize("build", chosen)


def pytest_collection_modifyitems(items: list[pytest.Function]) -> None:
    items[:] = [
        item
        for item in items
        if not item.get_closest_marker("one_kernel")
        or item.callspec.params["kernel"] == KERNELS[-1]
    ]


@pytest.fixture
def run(build: str, tmp_path: Path) -> Runner:
    return Runner(build, tmp_path)


@pytest.fixture
def disk() -> Iterator[Path]:
    """Not under /tmp, which may be RAM."""
    if is_tmpfs(BUILD):
        pytest.skip("the build directory is a tmpfs")
    with tempfile.TemporaryDirectory(dir=BUILD) as directory:
        yield Path(directory)
        assert not os.listdir(directory)


def pytest_runtest_setup(item: pytest.Item) -> None:
    if ON_GPU and item.get_closest_marker("sim_only"):
        pytest.skip("runs on the simulator only")


def pytest_unconfigure(config: pytest.Config) -> None:
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if not reporter or hasattr(config, "workerinput"):
        return

    def count(*outcomes: str) -> int:
        return sum(len(reporter.stats.get(outcome, ())) for outcome in outcomes)

    reporter.write_line(
        f"{count('passed')} passed, {count('failed', 'error')} failed, {count('skipped')} skipped"
    )
