"""The conditions that choose a subset."""

import math
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distmfcc.store import arguments
from distmfcc.store.clips import ClipIndex
from distmfcc.store.selection import Selection

Positions = NDArray[np.integer[Any]]


def named(index: ClipIndex, within: Selection | None, ids: Any, positions: Any) -> Positions:
    """In the order given. A set has none that all processes share, and so gets the store's."""
    own = np.arange(index.count, dtype=np.uint32) if within is None else within.positions
    if ids is None and positions is None:
        return own
    if ids is not None and positions is not None:
        raise ValueError("Give `ids` or `positions`, not both: each sets the subset's order.")
    if ids is None:
        at = arguments.positions_below(len(own), positions)
    else:
        wanted = arguments.strings(ids, "ids")
        at = found = index.find_all(wanted)
        if within is not None:
            inverse = np.full(index.count + 1, -1)
            inverse[own] = np.arange(len(own))
            at = inverse[found]
        if len(unknown := np.flatnonzero(at < 0)):
            raise index.no_such_id(wanted[unknown[0]], len(unknown) - 1)
    in_order = np.sort(at)
    if len(repeats := in_order[1:][in_order[1:] == in_order[:-1]]):
        clip_id = index.entries("id")[own.item(repeats[0])]
        raise ValueError(
            f"The clip {clip_id!r}, at position {repeats[0]}, is named twice. Name each once; "
            "a sampler can repeat clips."
        )
    return own[in_order if isinstance(positions if ids is None else ids, set | frozenset) else at]


def of_speakers(index: ClipIndex, positions: Positions, speakers: Any) -> Positions:
    wanted = set(arguments.strings(speakers, "speakers"))
    names, numbers = index.speaker_numbers()
    if unknown := wanted.difference(names):
        like = f" Its speakers have names like {names[-1]!r}." if names else ""
        raise KeyError(f"The store has no speaker {min(unknown)!r}.{like}")
    is_wanted = np.array([name in wanted for name in names], bool)
    return np.asarray(positions[is_wanted[numbers[positions]]])


def lasting(index: ClipIndex, positions: Positions, shortest: Any, longest: Any) -> Positions:
    shortest, longest = _seconds(shortest, "min", 0), _seconds(longest, "max", math.inf)
    if shortest > longest:
        raise ValueError(f"`min_seconds` is {shortest:g}, above `max_seconds`, {longest:g}.")
    seconds = index.column("samples").take(positions) / index.sample_rate
    return np.asarray(positions[(seconds >= shortest) & (seconds <= longest)])


def _seconds(value: Any, end: str, default: float) -> float:
    if value is None:
        return default
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"`{end}_seconds` is a number, not {value!r:.60}.")
    if not float(value) >= 0:
        raise ValueError(f"`{end}_seconds` is {value}. Give 0 or more.")
    return float(value)
