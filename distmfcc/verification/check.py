"""The steps of a check, in their order."""

import os
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from distmfcc.basics.wording import seldom
from distmfcc.errors import JobError, RunError, StoreError
from distmfcc.remote import Url
from distmfcc.store import StorePath, layout, scrub
from distmfcc.store.damage import Damage
from distmfcc.store.opening import finished_attributes, place_of
from distmfcc.verification.index import CheckedIndex
from distmfcc.verification.result import Verification

_MOST_TRIES = 5

Say = Callable[[str], None]


def verify(
    store: str | os.PathLike[str] | Url, sample: int = 0, *, say: Say = lambda text: None
) -> Verification:
    """Checks every checksum and the index, and recomputes `sample` random clips on the CPU.

    Damage is in the result. StoreError means that this is no finished store, or that it could not
    be read. `say` gets a line of progress now and then.
    """
    if not isinstance(sample, int | np.integer) or sample < 0:
        raise JobError(f"sample: {sample!r} is not a number of clips. Give 0 or more.")
    path, now_and_then = place_of(store), seldom(say)
    for _ in range(_MOST_TRIES):
        found = Verification(path, int(sample))
        try:
            attributes = finished_attributes(path)
        except Damage as damage:
            return replace(found, faults=[damage.within(path)], can_be_repaired=False)
        # An update may delete what only an earlier index needs, and that would look like damage.
        try:
            differing = _check(found, attributes, now_and_then)
        except StoreError:
            if not _was_updated(path, attributes):
                raise
        else:
            if not (found.is_damaged and _was_updated(path, attributes)):
                found.is_noted = _note(path, differing)
                return found
        say("A job has updated the store. Checking it again.")
    raise StoreError(f"{path} keeps changing. Check it when its jobs have ended.")


def _check(found: Verification, attributes: layout.Json, say: Say) -> list[int]:
    """Returns the first rows of the clips that differ from their sources."""
    index = CheckedIndex(found.store, attributes)
    damaged, differing = dict(index.damaged), {}

    def on_progress(done: int, total: int) -> None:
        say(f"{done / total:.0%}: checked {done / 1e9:,.1f} of {total / 1e9:,.1f} GB")

    if index.has_rows.any():
        lengths = index.lengths * index.has_rows
        damaged |= scrub.damaged_clips(found.store, index.starts, lengths, on_progress)
        is_noted = index.has_rows & np.isin(index.starts, scrub.noted_starts(found.store))
        for position in np.flatnonzero(is_noted).tolist():
            damaged.setdefault(
                position, "an earlier --sample found that it differs from its source"
            )
    if found.sample:
        from distmfcc.verification.sample import check_sample

        differing = check_sample(found, index, damaged, say)
    found.clips, found.faults = index.columns.count, index.faults
    found.can_be_repaired = len(index.faults) == index.columns.damaged_chunks
    found.damaged = {
        index.columns.name_of(at): why for at, why in sorted((damaged | differing).items())
    }
    return [index.starts.item(position) for position in differing]


def _was_updated(store: StorePath, attributes: layout.Json) -> bool:
    return finished_attributes(store) != attributes


def _note(store: StorePath, starts: list[int]) -> bool:
    try:
        if starts:
            scrub.note_differing(store, starts)
    except RunError:
        return False
    return True
