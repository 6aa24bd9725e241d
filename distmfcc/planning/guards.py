"""Keeps a job from mixing its input into another's store, and from deleting its own input."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from distmfcc.basics.locations import is_url, shown
from distmfcc.basics.wording import plural
from distmfcc.errors import JobError
from distmfcc.job import Job
from distmfcc.planning.matching import Match
from distmfcc.sources.clips import Files

_PATTERN = re.compile(r"[*?\[{]|_OP_")
_LOCATIONS_SHOWN = 3
_SHARE_OF_SAME_CLIPS, _SHARE_IF_APPENDING = 0.5, 0.9


@dataclass(frozen=True)
class Flags:
    """What one run may do to a store that exists."""

    append: bool = False
    overwrite: bool = False
    prune: bool = False
    repair: bool = False

    def __post_init__(self) -> None:
        for name in ("append", "repair"):
            if self.overwrite and getattr(self, name):
                raise JobError(
                    f"--{name} keeps the store's clips, and --overwrite deletes them. Give one."
                )


def locations_of(job: Job) -> list[str]:
    """As a store records them: with no secrets, and in UTF-8."""
    return [os.fsencode(shown(str(each))).decode(errors="backslashreplace") for each in job.input]


def find_input(
    job: Job, flags: Flags, stored: Sequence[list[str]], match_of: Callable[[int], Match]
) -> int | None:
    """Which of a store's inputs is the job's. `match_of` sets one's clips against the listing.

    One that has moved, or that an older release did not record, is known by its clips.
    """
    locations = locations_of(job)
    for number, each in enumerate(stored):
        if resolved(each) == resolved(locations):
            return number
    enough = _SHARE_IF_APPENDING if flags.append else _SHARE_OF_SAME_CLIPS
    for number, each in enumerate(stored):
        match = match_of(number)
        is_there = match.is_unchanged & ~match.has_same_source  # and no longer where it was
        if not each or _is_replaced_by(each, locations):
            is_there = match.is_unchanged | match.has_same_source
        elif not len(is_there) or len(locations) > len(each):
            continue
        if is_there.sum() >= enough * len(is_there):
            return number
    return None


def other_input(job: Job, stored: Sequence[list[str]], is_finished: bool) -> JobError:
    known = _listed([location for each in stored for location in each]) or "another input"
    state, way_out = "holds the features of", "Pass --append to add to them"
    if not is_finished:
        state, way_out = "is an unfinished store of", "Finish that job first"
    return JobError(
        f"input: {job.output} {state} {known}, but this job reads {_listed(locations_of(job))}. "
        f"{way_out}, pass --overwrite to start again, or choose another output."
    )


def taken_ids(job: Job, count: int, example: bytes, source: bytes) -> JobError:
    held = f", which came from {source.decode()}" if source else ""
    return JobError(
        f"input: {plural(count, 'id')} of this input would replace another's in {job.output}, such "
        f"as {example.decode()!r}{held}. Give these clips other ids in a manifest, or make one "
        "store from the folder that holds both inputs."
    )


def check_input_is_outside(job: Job, files: Files) -> None:
    """Before `--overwrite`."""
    store = resolved([str(job.output)]).pop() + "/"
    named = [str(each) for each in (*job.input, job.audio_root) if each]
    folders = {os.fsdecode(path.rpartition(b"/")[0]) for path in files.paths}
    for location in [*named, *sorted(folders)]:
        if f"{resolved([location]).pop()}/".startswith(store):
            raise JobError(
                f"output: --overwrite would delete {job.output}, which holds the input "
                f"{shown(location)}. Move the input out of it, or choose another output."
            )


def resolved(locations: list[str]) -> set[str]:
    return {each.rstrip("/") if is_url(each) else os.path.realpath(each) for each in locations}


def _is_replaced_by(old: list[str], new: list[str]) -> bool:
    dropped = resolved(old) - resolved(new)
    return bool(dropped) and len(new) <= len(old) and not any(map(_may_exist, dropped))


def _may_exist(location: str) -> bool:
    """Of a glob, its folder."""
    fixed = _PATTERN.split(location)[0]
    folder = location if fixed == location else Path(fixed + "_").parent
    return is_url(location) or os.path.lexists(location) or os.path.lexists(folder)


def _listed(locations: list[str]) -> str:
    more = len(locations) - _LOCATIONS_SHOWN
    return ", ".join(locations[:_LOCATIONS_SHOWN]) + f" and {more:,} more" * (more > 0)
