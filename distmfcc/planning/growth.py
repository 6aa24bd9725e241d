"""Sets a listing against a store's index: which clips stay, which are computed, and which go."""

import operator
import os
from dataclasses import dataclass

import numpy as np

from distmfcc.basics.packed import Packed
from distmfcc.errors import JobError
from distmfcc.job import Job
from distmfcc.planning.guards import (
    Flags,
    find_input,
    locations_of,
    other_input,
    resolved,
    taken_ids,
)
from distmfcc.planning.matching import Mask, Match, Matcher, agreement
from distmfcc.report import Changes
from distmfcc.sources.clips import Clips, Positions
from distmfcc.sources.entries import Access
from distmfcc.sources.input_file import may_be_file
from distmfcc.sources.naming import ids_of_entries, names_of_clips, refuse_taken_ids
from distmfcc.sources.origins import column_of
from distmfcc.sources.segments import JOBS_CHANNEL
from distmfcc.store.index import Columns, Failure, Index, Input
from distmfcc.store.salvage import Salvage


@dataclass(frozen=True)
class Update:
    """What a job means to do to a store. For a new store, the earlier index is empty."""

    earlier: Index
    inputs: list[Input]
    """As they will be."""
    own_input: int
    others_failures: dict[str, Failure]

    positions: Positions
    """Of each earlier clip's entry in the listing, or -1. The next four are in step with it."""
    is_unchanged: Mask
    is_damaged: Mask
    is_gone: Mask
    """It is of this input, which no longer names it, or names a file that is not there."""
    is_pruned: Mask

    is_due: Mask
    """Whether each listed entry is to be computed."""
    has_failed: Mask
    """Whether it failed in an earlier run, or is bound to."""

    is_index_damaged: bool = False
    has_lost_statistics: bool = False

    @classmethod
    def of_new_store(cls, job: Job, listed: Clips) -> "Update":
        inputs, none = [Input(locations_of(job), listed.fingerprint())], np.zeros(0, bool)
        every, positions = np.ones(len(listed), bool), np.zeros(0, np.int64)
        return cls(Index.empty(), inputs, 0, {}, positions, none, none, none, none, every, ~every)

    @property
    def changes_index(self) -> bool:
        """Whatever is computed. An older store need not be written just to name its input."""
        old, new = self.earlier.inputs[self.own_input :][:1], self.inputs[self.own_input]
        has_same_listing = old in ([new], [new._replace(locations=[])])
        return bool(self.is_pruned.any() or self.is_index_damaged or not has_same_listing)

    def are_replaced(self, computed: Positions) -> Mask:
        """Of the earlier clips, given the positions of the entries that were stored anew."""
        is_computed = np.zeros(len(self.is_due) + 1, bool)  # the last is for position -1
        is_computed[computed] = True
        return is_computed[self.positions]

    def changes(self, computed: Positions) -> Changes | None:
        """None for a new store."""
        if not self.earlier.inputs:
            return None
        is_replaced, ids = self.are_replaced(computed), self.earlier.clips["id"]
        stays = ~is_replaced & ~self.is_pruned
        redone = int(np.isin(computed, self.positions[is_replaced]).sum())
        gone, damaged = (
            list(map(bytes.decode, ids.take(np.flatnonzero(mask & stays))))
            for mask in (self.is_gone, self.is_damaged)
        )
        pruned = int((self.is_pruned & ~is_replaced).sum())
        return Changes(len(computed) - redone, redone, pruned, gone, damaged, self.is_index_damaged)


def find_update(
    job: Job, flags: Flags, listed: Clips, speakers: Packed | None, found: Salvage
) -> Update:
    """Raises JobError if the input does not belong in this store."""
    matcher, clips = Matcher(listed), found.index.clips
    variants = clips.get("variant", clips["start"][:0])
    ids = ids_of_entries(clips["id"], job.audio, variants)
    match = matcher.match(ids, clips)
    earlier, own, locations = _settle_input(job, flags, found.index, match)
    is_own = earlier.input_numbers == own

    # A clip that another input has too is that one's to look after.
    is_shared = (match.positions >= 0) & ~is_own
    if len(clashes := np.flatnonzero(is_shared & ~match.has_same_source)):
        raise _taken_clips(job, clips, clashes)
    positions, is_unchanged = np.where(is_own, match.positions, -1), match.is_unchanged & is_own
    is_listed = positions >= 0
    if len(variants) and len(unlisted := np.flatnonzero(match.positions < 0)):
        was_split = column_of(clips | {"source": ids}, "source_channel")[unlisted] == JOBS_CHANNEL
        refuse_taken_ids(listed, job.audio, ids.take(unlisted), was_split)
    has_failed, others_failures = _earlier_failures(job, matcher, earlier, own)

    at = positions.clip(0)
    if job.features.cmvn_scope == "speaker" and speakers is not None:
        named = names_of_clips(speakers, job.audio, at, variants)
        is_unchanged &= agreement(clips["speaker"], named, operator.eq) > 0
    is_unchanged &= ~np.isin(positions, positions[~is_unchanged])  # an entry is done as a whole
    is_damaged = np.zeros(len(earlier), bool)
    is_damaged[found.damaged] = True
    is_missing = is_listed & ~is_unchanged & _are_missing(matcher)[at]
    is_gone = is_own & ~is_listed | is_missing
    is_pruned = is_gone & flags.prune
    if len(doubtful := np.flatnonzero(is_pruned & is_missing)):
        is_pruned[doubtful] = _are_surely_missing(listed, positions[doubtful])

    is_due = np.ones(len(listed), bool)
    has_failed[positions[is_missing]] = True  # once pruned it fails, and that is no news
    is_due[match.positions[is_shared | is_unchanged | is_missing & ~is_pruned]] = False
    is_due[positions[is_damaged & is_unchanged]] = True
    inputs = earlier.inputs.copy()
    inputs[own : own + 1] = [Input(locations, listed.fingerprint())]
    return Update(
        earlier=earlier,
        inputs=inputs,
        own_input=own,
        others_failures=others_failures,
        positions=positions,
        is_unchanged=is_unchanged,
        is_damaged=is_damaged,
        is_gone=is_gone,
        is_pruned=is_pruned,
        is_due=is_due,
        has_failed=has_failed,
        is_index_damaged=found.is_index_damaged,
        has_lost_statistics=found.has_lost_statistics,
    )


def _settle_input(
    job: Job, flags: Flags, index: Index, match: Match
) -> tuple[Index, int, list[str]]:
    """The index, the number that the job's input has in it or will have, and its locations."""
    stored, owners = [each.locations for each in index.inputs], index.input_numbers
    locations = locations_of(job)
    own = find_input(job, flags, stored, lambda number: match.of(owners == number))
    if own is not None:
        is_as_before = resolved(stored[own]) == resolved(locations)
        return index, own, stored[own] if is_as_before else locations
    if not flags.append:
        raise other_input(job, stored, is_finished=True)
    # A longer list takes the place of the inputs that are in it.
    within = [at for at, each in enumerate(stored) if each and resolved(each) < resolved(locations)]
    clashes = np.isin(owners, within) & (match.positions >= 0) & ~match.has_same_source
    if clashes.any():
        raise _taken_clips(job, index.clips, np.flatnonzero(clashes))
    if within:
        return index.with_merged_inputs(within), within[0], locations
    return index, len(stored), locations


def _taken_clips(job: Job, clips: Columns, clashes: Positions) -> JobError:
    source = clips["source"][clashes[0]] if "source" in clips else b""
    return taken_ids(job, len(clashes), clips["id"][clashes[0]], source)


def _earlier_failures(
    job: Job, matcher: Matcher, earlier: Index, own: int
) -> tuple[Mask, dict[str, Failure]]:
    """Whether each listed entry failed before, and the failures that are not this job's concern."""
    sources = matcher.origins["source"]
    has_failed, others = np.zeros(len(sources), bool), {}
    positions = matcher.positions_of(Packed.of(earlier.failures))
    has_failed[positions[positions >= 0]] = True
    for (clip_id, failure), at in zip(earlier.failures.items(), positions.tolist(), strict=True):
        if failure.input != own and at < 0:
            others[clip_id] = failure
        elif failure.input != own and failure.source.encode() != sources[at]:
            raise taken_ids(job, 1, clip_id.encode(), failure.source.encode())
    return has_failed, others


def _are_missing(matcher: Matcher) -> Mask:
    """The listed entries whose file could not be looked up."""
    size, time, access = (
        column_of(matcher.origins, f"source_{name}") for name in ("size", "mtime_ns", "access")
    )
    return np.asarray((size == 0) & (time == 0) & (access != Access.COMMAND))


def _are_surely_missing(listed: Clips, positions: Positions) -> Mask:
    """A look-up also fails for lack of a permission or a network, and that must delete nothing."""
    files = listed.files

    def is_missing(at: int) -> bool:
        if files.access[at] != Access.LOCAL:
            return not may_be_file(os.fsdecode(files.paths[at]))
        try:
            os.stat(files.paths[at])
        except OSError as error:
            return isinstance(error, FileNotFoundError | NotADirectoryError)
        return False

    owners, repeats = np.unique(files.files_of(listed.entries_at(positions)), return_inverse=True)
    return np.fromiter(map(is_missing, owners.tolist()), bool, len(owners))[repeats]
