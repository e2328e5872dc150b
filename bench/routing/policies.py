"""A cache whose slots all layers share, under policies that each say what an expert is worth."""

import itertools
import math
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Routing = NDArray[np.int16]  # by token and layer: the experts used
Values = NDArray[np.float64]

# As FADING in libshim/accel/experts/table_kernels.c.
FADING = 32
# llama.cpp's half-life in tokens, and the highest of its classes.
ENGINES_LIFE = 128
TOP_CLASS = 7


@dataclass(frozen=True)
class Use:
    entry: int
    now: int  # the number of the launch
    idle: float  # launches since the expert's last use; infinite for its first
    mark: float  # as that use left it, or 0


@dataclass(frozen=True)
class Policy:
    """Of the experts that a launch does not need, the one that is worth least is evicted."""

    mark: Callable[[Use], float]  # an expert's new mark, which outlasts its eviction
    # Takes the marks of the cached experts, and the launches since each was used.
    worth: Callable[[Values, Values], Values] = lambda marks, _idle: marks


def launches(routing: Routing, experts: int) -> list[list[int]]:
    """What each launch asks for, with every layer's experts numbered apart."""
    _tokens, layers, used = routing.shape
    entries = routing.astype(int) + experts * np.arange(layers)[:, None]
    return list(entries.reshape(-1, used).tolist())


LEAST_RECENT = Policy(lambda use: use.now)


def _fading_count(half_life: float) -> Callable[[Use], float]:
    return lambda use: use.mark * math.pow(2, -use.idle / half_life) + 1


def least_frequent(half_life: float) -> Policy:
    """A use counts half after `half_life` launches. The logarithm keeps old ones from being 0."""
    return Policy(_fading_count(half_life), lambda marks, idle: np.log2(marks) - idle / half_life)


def uses_over_age(layers: int) -> Policy:
    """The shim's rule: with_uses() and worth_of() in table_kernels.c."""
    return Policy(
        lambda use: use.mark / (1 + use.idle / layers / FADING) + 1,
        lambda marks, idle: marks / np.ceil(idle / layers),
    )


def classes_over_age(layers: int) -> Policy:
    """llama.cpp's rule: uses, rounded down to a power of two, over the tokens since the last."""

    def worth(marks: Values, idle: Values) -> Values:
        classes = np.minimum(np.floor(np.log2(marks)), TOP_CLASS)
        # Of two that are level, it evicts the one of the lower class, and then the less recent.
        order = 1 + 1e-7 * (classes + 1 / (1 + idle))
        return np.asarray(2**classes / np.ceil(idle / layers) * order)

    return Policy(_fading_count(ENGINES_LIFE * layers), worth)


def optimum(wanted: list[list[int]]) -> Policy:
    """Evicts the expert whose next use is furthest away, which only hindsight knows."""
    next_use: dict[tuple[int, int], int] = {}
    upcoming: dict[int, int] = {}
    for now in reversed(range(len(wanted))):
        for entry in wanted[now]:
            next_use[now, entry] = upcoming.get(entry, len(wanted))
            upcoming[entry] = now
    return Policy(lambda use: -next_use[use.now, use.entry])


def contents(wanted: list[list[int]], slots: int, policy: Policy) -> Iterator[Collection[int]]:
    """What the cache holds before each launch."""
    history: dict[int, tuple[float, float]] = {}  # each expert's mark, and its last use
    slot_of: dict[int, int] = {}
    entry_in = [-1] * slots
    marks, used = np.ones(slots), np.full(slots, -1.0)
    for now, entries in enumerate(wanted):
        yield slot_of
        if missing := [entry for entry in entries if entry not in slot_of]:
            worth = np.where(used < 0, -math.inf, policy.worth(marks, now - used))
            worth[[slot_of[entry] for entry in entries if entry in slot_of]] = math.inf
            for entry in missing:
                slot = int(worth.argmin())
                slot_of.pop(entry_in[slot], None)
                slot_of[entry], entry_in[slot], worth[slot] = slot, entry, math.inf
        for entry in entries:
            mark, last = history.get(entry, (0, -math.inf))
            history[entry] = policy.mark(Use(entry, now, now - last, mark)), now
            marks[slot_of[entry]], used[slot_of[entry]] = history[entry]


def misses(wanted: list[list[int]], slots: int, policy: Policy, uncounted: int = 0) -> int:
    """In all but the first `uncounted` launches."""
    held = zip(wanted, contents(wanted, slots, policy), strict=True)
    counted = itertools.islice(held, uncounted, None)
    return sum(entry not in cache for entries, cache in counted for entry in entries)


def disk_reads(wanted: list[list[int]], slots: int, policy: Policy, ram: int, returns: bool) -> int:
    """The misses of both that cache and one of `ram` experts behind it, as in disk/pager.c.

    With `returns`, RAM evicts first what the cache has taken, and gets what that evicts.
    """
    in_ram: OrderedDict[int, None] = OrderedDict()
    states = (set(held) for held in contents([*wanted, []], slots, policy))
    reads = 0
    for before, after in itertools.pairwise(states):
        taken, evicted = sorted(after - before), sorted(before - after) * returns
        reads += sum(entry not in in_ram for entry in taken)
        for entry in taken + evicted:
            in_ram[entry] = None
            in_ram.move_to_end(entry)
        while len(in_ram) > max(ram, len(taken + evicted)):
            in_ram.popitem(last=False)
        for entry in taken * returns:
            in_ram.move_to_end(entry, last=False)
    return reads


def foreseen(
    wanted: list[list[int]], forecasts: list[list[int]], slots: int, policy: Policy
) -> float:
    """Of the launches that miss, the share in which the first guess is one of the misses."""
    outcomes = []
    for entries, forecast, cache in zip(
        wanted, forecasts, contents(wanted, slots, policy), strict=True
    ):
        if any(entry not in cache for entry in entries):
            outcomes.append(next((e for e in forecast if e not in cache), None) in entries)
    return sum(outcomes) / len(outcomes)
