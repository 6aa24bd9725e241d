"""Finds out what a job's output holds already, and what the job is to do about it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from distmfcc.basics.packed import Packed
from distmfcc.basics.wording import seldom
from distmfcc.job import Job
from distmfcc.planning.growth import Update, find_update
from distmfcc.planning.guards import Flags, check_input_is_outside, find_input, other_input
from distmfcc.planning.matching import Match, Matcher
from distmfcc.sources.clips import Clips
from distmfcc.store import LOCK, layout
from distmfcc.store.backend import backend_of
from distmfcc.store.builder import basis_of
from distmfcc.store.destination import (
    Found,
    check_not_locked,
    check_writable,
    inspect_output,
    refusing,
)
from distmfcc.store.index import Index
from distmfcc.store.records import earlier_records, record_names
from distmfcc.store.salvage import Salvage, salvage


@dataclass(frozen=True)
class Holdings:
    found: Found
    attributes: layout.Json | None
    update: Update
    has_nothing_to_do: bool = False


def check_output(job: Job, flags: Flags) -> tuple[Found, layout.Json | None]:
    """As far as that can be done with no listing."""
    result = inspect_output(job.output, job.stored_options(), flags.overwrite)
    check_not_locked(job.output)
    if result[0] is not Found.FINISHED:
        check_writable(job.output)
    return result


def examine(
    job: Job,
    flags: Flags,
    listed: Clips,
    speakers: Packed | None,
    say: Callable[[str], None] = lambda text: None,
) -> Holdings:
    """Writes nothing. Raises JobError if the job may not use its output."""
    found, attributes = check_output(job, flags)
    if flags.overwrite and attributes is not None:
        check_input_is_outside(job, listed.files)
    with refusing(job.output):
        if found is Found.UNFINISHED and not _was_begun_by(job, flags, attributes or {}, listed):
            if not flags.overwrite:
                raise other_input(job, [(attributes or {})["input"]], is_finished=False)
            found = Found.NOTHING
        if found is not Found.FINISHED or attributes is None:
            return Holdings(found, attributes, Update.of_new_store(job, listed))

        earlier = _read_index(job, attributes["index"], flags.repair, say)
        update = find_update(job, flags, listed, speakers, earlier)
        is_idle = not (update.is_due.any() or update.changes_index or _has_litter(job, attributes))
    if not is_idle:
        check_writable(job.output)
    return Holdings(found, attributes, update, is_idle)


def _was_begun_by(job: Job, flags: Flags, attributes: layout.Json, listed: Clips) -> bool:
    def match_of_records(_: int) -> Match:
        records = earlier_records(job.output, basis_of(job.stored_options(), attributes))
        matcher, none = Matcher(listed), np.zeros(0, bool)
        matches = [matcher.match(each.entries["id"], each.entries) for _, each in records]
        return Match(*map(np.concatenate, zip((none, none, none), *matches, strict=True)))

    return find_input(job, flags, [attributes.get("input", [])], match_of_records) is not None


def _read_index(job: Job, name: str, repairs: bool, say: Callable[[str], None]) -> Salvage:
    if not repairs:
        return Salvage(Index.read(job.output / name), [])
    now_and_then = seldom(say)

    def on_progress(done: int, total: int) -> None:
        now_and_then(f"Checked {done / total:.0%} of the store")

    say("Looking for damage, which reads the whole store")
    return salvage(job.output / name, on_progress)


def _has_litter(job: Job, attributes: layout.Json) -> bool:
    """That a job left when it was killed. Another input's interrupted update is none."""
    names = backend_of(job.output).names(job.output)
    is_resumable = record_names(job.output, basis_of(job.stored_options(), attributes))
    return (layout.WORK in names or LOCK in names) and not is_resumable
