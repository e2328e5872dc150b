"""Each cmocka case of tests/unit, as a test of its own."""

import re

import pytest

from tests.harness import TOP, Runner

CASES = [
    (source.stem, name)
    for source in sorted((TOP / "tests/unit").glob("*.c"))
    for name in re.findall(r"^UNIT_CASE\((\w+)\)", source.read_text(), re.MULTILINE)
]


@pytest.mark.builds("release", "asan")
@pytest.mark.parametrize(("program", "case"), CASES)
def test_unit(run: Runner, program: str, case: str) -> None:
    output = run(f"unit/{program}", case, shim=False).ok().stdout
    if f"SKIPPED ] {case}\n" in output:
        pytest.skip("the case skipped itself")
    # A case that is missing from its program's table would pass by not running.
    assert f"OK ] {case}\n" in output
