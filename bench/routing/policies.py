"""A cache whose slots all layers share, under policies that each give an expert a stamp."""

import itertools
import math
from collections.abc import Callable, Container, Iterator

import numpy as np
from numpy.typing import NDArray

Routing = NDArray[np.int16]  # by token and layer: the experts used
# Takes an expert's last stamp, or NEVER, and the number of the launch that uses it now. Of the
# experts that the launch does not need, the one with the lowest stamp is evicted.
Policy = Callable[[float, int, int], float]
NEVER = -math.inf


def launches(routing: Routing, experts: int) -> list[list[int]]:
    """What each launch asks for, with every layer's experts numbered apart."""
    _tokens, layers, used = routing.shape
    entries = routing.astype(int) + experts * np.arange(layers)[:, None]
    return list(entries.reshape(-1, used).tolist())


def least_recent(_stamp: float, now: int, _entry: int) -> float:
    return now


def least_frequent(half_life: float) -> Policy:
    """A use counts half after `half_life` launches. The stamp is the logarithm of their sum."""

    def stamp_of(stamp: float, now: int, _entry: int) -> float:
        return max(stamp, now) + half_life * math.log2(1 + 2 ** (-abs(now - stamp) / half_life))

    return stamp_of


def optimum(wanted: list[list[int]]) -> Policy:
    """Evicts the expert whose next use is furthest away, which only hindsight knows."""
    next_use: dict[tuple[int, int], int] = {}
    upcoming: dict[int, int] = {}
    for now in reversed(range(len(wanted))):
        for entry in wanted[now]:
            next_use[now, entry] = upcoming.get(entry, len(wanted))
            upcoming[entry] = now
    return lambda _stamp, now, entry: -next_use[now, entry]


def _contents(wanted: list[list[int]], slots: int, policy: Policy) -> Iterator[Container[int]]:
    """What the cache holds before each launch."""
    stamps: dict[int, float] = {}  # kept after an eviction
    slot_of: dict[int, int] = {}
    entry_in = [-1] * slots
    by_slot = np.full(slots, NEVER)
    for now, entries in enumerate(wanted):
        yield slot_of
        by_slot[[slot_of[entry] for entry in entries if entry in slot_of]] = math.inf
        for entry in entries:
            if entry not in slot_of:
                slot = int(by_slot.argmin())
                slot_of.pop(entry_in[slot], None)
                slot_of[entry], entry_in[slot], by_slot[slot] = slot, entry, math.inf
        for entry in entries:
            stamps[entry] = policy(stamps.get(entry, NEVER), now, entry)
            by_slot[slot_of[entry]] = stamps[entry]


def misses(wanted: list[list[int]], slots: int, policy: Policy, uncounted: int = 0) -> int:
    """In all but the first `uncounted` launches."""
    held = zip(wanted, _contents(wanted, slots, policy), strict=True)
    counted = itertools.islice(held, uncounted, None)
    return sum(entry not in cache for entries, cache in counted for entry in entries)


def foreseen(
    wanted: list[list[int]], forecasts: list[list[int]], slots: int, policy: Policy
) -> float:
    """Of the launches that miss, the share in which the first guess is one of the misses."""
    outcomes = []
    for entries, forecast, cache in zip(
        wanted, forecasts, _contents(wanted, slots, policy), strict=True
    ):
        if any(entry not in cache for entry in entries):
            outcomes.append(next((e for e in forecast if e not in cache), None) in entries)
    return sum(outcomes) / len(outcomes)
