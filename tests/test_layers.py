"""The shim's folders call only downwards, and no more than three files call in a circle."""

import re
import subprocess

from tests.harness import BUILD, TOP

SHIM = TOP / "libshim"
# docs/development.md has the order, from the top layer to the bottom one.
MANUAL = (TOP / "docs/development.md").read_text()
LAYERS = re.findall(r"^\| `([\w/]+)/` \|", MANUAL.split("In `libshim/`")[1].split("\n\n")[0], re.M)
SOURCES = [
    path.relative_to(SHIM)
    for path in sorted(SHIM.rglob("*.c"))
    if not path.stem.endswith("_kernels") and "client" not in path.parts
]


def depth(path):
    folder = next(str(parent) for parent in path.parents if str(parent) in LAYERS)
    return LAYERS.index(folder)


def symbols(source, option):
    built = BUILD / "obj/libshim" / source.with_suffix(".o")
    listed = subprocess.check_output(["nm", "--just-symbols", "-g", option, built], text=True)
    return {name for name in listed.split() if name.startswith("gb_")}


def calls():
    home = {name: source for source in SOURCES for name in symbols(source, "--defined-only")}
    return {source: {home[name] for name in symbols(source, "-u")} for source in SOURCES}


def reach(graph, start):
    seen, waiting = {start}, [start]
    while waiting:
        fresh = graph[waiting.pop()] - seen
        seen |= fresh
        waiting += fresh
    return seen


def test_nothing_includes_a_header_of_a_higher_layer():
    upwards = [
        f"{path.relative_to(SHIM)} includes {header}"
        for path in SHIM.rglob("*.[ch]")
        for header in re.findall(r'^#include "(\w+/[^"]+)"', path.read_text(), re.M)
        if depth((SHIM / header).relative_to(SHIM)) < depth(path.relative_to(SHIM))
    ]
    assert not upwards


def test_nothing_calls_a_higher_layer():
    graph = calls()
    assert not [(a, b) for a in graph for b in graph[a] if depth(b) < depth(a)]


def test_no_more_than_three_files_call_in_a_circle():
    graph = calls()
    reached = {source: reach(graph, source) for source in graph}
    circles = {frozenset(str(b) for b in reached[a] if a in reached[b]) for a in graph}
    assert not [sorted(circle) for circle in circles if len(circle) > 3]
