"""The `run` fixture, the markers, and the line of totals."""

from pathlib import Path

import pytest

from tests.harness import BUILDS, ON_GPU, Runner


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "build" not in metafunc.fixturenames:
        return
    marker = metafunc.definition.get_closest_marker("builds")
    chosen = [build for build in BUILDS if not marker or build in marker.args]
    metafunc.parametrize("build", chosen)


@pytest.fixture
def run(build: str, tmp_path: Path) -> Runner:
    return Runner(build, tmp_path)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """A GPU host runs only the programs: it may have none of the tools that other tests need."""
    if not ON_GPU:
        return
    others = [item for item in items if "run" not in getattr(item, "fixturenames", ())]
    config.hook.pytest_deselected(items=others)
    items[:] = [item for item in items if item not in others]
    for item in items:
        if item.get_closest_marker("sim_only"):
            item.add_marker(pytest.mark.skip(reason="runs on the simulator only"))


def pytest_unconfigure(config: pytest.Config) -> None:
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if not reporter or hasattr(config, "workerinput"):
        return

    def count(*outcomes: str) -> int:
        return sum(len(reporter.stats.get(outcome, ())) for outcome in outcomes)

    reporter.write_line(
        f"{count('passed')} passed, {count('failed', 'error')} failed, {count('skipped')} skipped"
    )
