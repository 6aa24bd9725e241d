"""Keeps a job from mixing its input into another's store, and from deleting its own input."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from distmfcc.errors import JobError
from distmfcc.job import Job
from distmfcc.locations import is_url, shown
from distmfcc.report import plural
from distmfcc.sources.clips import Files

_PATTERN = re.compile(r"[*?\[{]|_OP_")
_LOCATIONS_SHOWN = 3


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
    job: Job, stored: Sequence[list[str]], shares_clips: Callable[[int], bool]
) -> int | None:
    """Which of a store's inputs is the job's.

    One that has moved, or that an older release did not record, is known by its clips.
    """
    locations = locations_of(job)
    for number, each in enumerate(stored):
        if _resolved(each) == _resolved(locations):
            return number
    for number, each in enumerate(stored):
        if (not each or _has_moved(each, locations)) and shares_clips(number):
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
    store = _resolved([str(job.output)]).pop() + "/"
    named = [str(each) for each in (*job.input, job.audio_root) if each]
    folders = {os.fsdecode(path.rpartition(b"/")[0]) for path in files.paths}
    for location in [*named, *sorted(folders)]:
        if f"{_resolved([location]).pop()}/".startswith(store):
            raise JobError(
                f"output: --overwrite would delete {job.output}, which holds the input "
                f"{shown(location)}. Move the input out of it, or choose another output."
            )


def _resolved(locations: list[str]) -> set[str]:
    return {each.rstrip("/") if is_url(each) else os.path.realpath(each) for each in locations}


def _has_moved(old: list[str], new: list[str]) -> bool:
    dropped = _resolved(old) - _resolved(new)
    return bool(dropped) and len(new) <= len(old) and not any(map(_may_exist, dropped))


def _may_exist(location: str) -> bool:
    """Of a glob, its folder."""
    fixed = _PATTERN.split(location)[0]
    folder = location if fixed == location else Path(fixed + "_").parent
    return is_url(location) or os.path.lexists(location) or os.path.lexists(folder)


def _listed(locations: list[str]) -> str:
    more = len(locations) - _LOCATIONS_SHOWN
    return ", ".join(locations[:_LOCATIONS_SHOWN]) + f" and {more:,} more" * (more > 0)
