"""`distmfcc plan`: what a job would do, from its listing and some headers. It writes nothing."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from distmfcc.basics.wording import describe_counts, hours_text, plural, printable, size_text
from distmfcc.dsp.recipe import build_recipe
from distmfcc.errors import JobError
from distmfcc.job import Job, check_is_job
from distmfcc.planning.growth import Update
from distmfcc.planning.guards import Flags
from distmfcc.planning.holdings import examine
from distmfcc.planning.order import check_cluster, check_device, check_names, list_input
from distmfcc.report import unread_note
from distmfcc.sources.entries import Access
from distmfcc.sources.listing import Listing
from distmfcc.sources.sample import Sample
from distmfcc.sources.segments import (
    JOBS_CHANNEL,
    TO_THE_END,
    ends_of,
)
from distmfcc.store.destination import Found
from distmfcc.store.layout import Grid

_INDEX_BYTES_PER_CLIP = 60
_PROBLEMS_SHOWN = 10


@dataclass(frozen=True)
class Preview:
    """Hours, clips and bytes are estimates unless every header was read."""

    input_formats: list[str]
    clips: int
    files: int
    headers_read: int
    hours: float | None
    """None if no length could be found."""
    formats: Counter[str]
    rates: Counter[int]
    channels: Counter[int]
    """These three count the files whose headers were read."""
    columns: list[str]
    passed_over: Counter[str]
    store_bytes: int | None
    output: str
    refusals: list[str]
    """Why `submit` would refuse the job."""
    failures: dict[str, str]
    """Clips that are known to fail, by id: at most a few of those whose files are missing."""
    failure_count: int
    to_compute: int | None = None
    gone: int | None = None
    """If the output is a finished store: the files or segments that it lacks or has outdated, and
    its clips whose source has gone."""
    commands: int = 0
    """The recordings that come from a command, and so are not looked at."""
    unread_manifest: str | None = None

    def __str__(self) -> str:
        about = "about " if self.headers_read < self.files else ""
        hours = "unknown" if self.hours is None else about + hours_text(self.hours)
        size = (
            "of unknown size"
            if self.store_bytes is None
            else f"about {size_text(self.store_bytes)}"
        )
        not_run = f"; {plural(self.commands, 'command')} not run" * bool(self.commands)
        lines = [
            f"Input:    {', '.join(self.input_formats)}",
            f"Clips:    {self.clips:,}, from {plural(self.files, 'recording')}",
            f"Hours:    {hours}",
            f"Headers:  {self.headers_read:,} of {self.files:,} read{not_run}",
            f"Formats:  {_shares(self.formats, '{}')}",
            f"Rates:    {_shares(self.rates, '{:,} Hz')}",
            f"Channels: {_shares(self.channels, '{}')}",
            f"Columns:  {', '.join(self.columns) or 'none'}",
            f"Store:    {size}" + f", at {self.output}" * bool(self.output),
        ]
        if self.to_compute is not None:
            lines.append(f"Update:   {self.to_compute:,} to compute, {self.gone:,} gone")
        if self.passed_over:
            lines.insert(2, f"Skipped:  {describe_counts(self.passed_over)}")
        if self.unread_manifest:
            lines.append(f"Note:     {unread_note(self.unread_manifest)}")
        lines.append(f"Problems: {len(self.refusals) + self.failure_count or 'none found'}")
        lines += [f"  The job would be refused. {reason}" for reason in self.refusals]
        shown = list(self.failures.items())[:_PROBLEMS_SHOWN]
        lines += [f"  {clip_id}: {reason}" for clip_id, reason in shown]
        if self.failure_count > len(shown):
            lines.append(f"  ... and {plural(self.failure_count - len(shown), 'more clip')}")
        return "\n".join(map(printable, lines))


def plan_job(job: Job, *, append: bool = False, overwrite: bool = False) -> Preview:
    """Raises JobError if the input cannot be listed. It runs no commands."""
    check_is_job(job)
    flags = Flags(append, overwrite)
    listing = list_input(job, lambda entries, size: None, keeps_columns=False)
    clips, files = listing.clips, listing.clips.files
    is_missing = (files.sizes == 0) & (files.access != Access.COMMAND)
    sample = Sample.of(files, job.audio, is_missing)
    failed = {clips.positions.item(entry): why for entry, why in sample.failures.items()}
    is_failed = np.repeat(is_missing, np.diff(files.bounds))
    is_failed[list(sample.failures)] = True
    count, hours, size = _totals(job, listing, sample, is_failed)
    refusals, update = _check(job, flags, listing)
    return Preview(
        input_formats=listing.formats,
        clips=count,
        files=len(files),
        headers_read=sample.files_read,
        hours=hours,
        formats=sample.formats,
        rates=sample.rates,
        channels=Counter(sample.channels.values()),
        columns=list(listing.column_bytes),
        passed_over=listing.passed_over,
        store_bytes=size,
        output=str(job.output),
        refusals=refusals,
        failures={clips.ids[at].decode(): failed[at] for at in sorted(failed)},
        failure_count=int(is_failed.sum()),
        to_compute=int(update.is_due.sum()) if update else None,
        gone=int(update.is_gone.sum()) if update else None,
        commands=int(np.count_nonzero(files.access == Access.COMMAND)),
        unread_manifest=listing.unread_manifest,
    )


def _totals(
    job: Job, listing: Listing, sample: Sample, is_failed: NDArray[np.bool_]
) -> tuple[int, float | None, int | None]:
    """Clips, hours and bytes. An unread file has the seconds per byte of those that were read."""
    clips, files = listing.clips, listing.clips.files
    known, channels = list(sample.seconds), sample.channels
    per_byte = sum(sample.seconds.values()) / files.sizes[known].sum() if known else np.nan
    seconds = np.where(files.access == Access.COMMAND, np.nan, files.sizes * per_byte)
    seconds[known] = list(sample.seconds.values())
    seconds, copies = np.repeat(seconds, np.diff(files.bounds)), (~is_failed).astype(np.float32)
    if files.segments is not None:
        ends = ends_of(files.segments)
        seconds = (np.where(ends == TO_THE_END, seconds, ends) - files.segments["start"]).clip(0)
    if job.audio.channel == "each" and channels:
        counts = np.full(len(files), np.mean(list(channels.values())), np.float32)
        counts[list(channels)] = list(channels.values())
        is_each = True if files.segments is None else files.segments["channel"] == JOBS_CHANNEL
        np.multiply(copies, np.repeat(counts, np.diff(files.bounds)), copies, where=is_each)
    count = round(copies.sum(dtype=np.float64)) * len(job.audio.speeds)
    total = float(seconds[~is_failed] @ copies[~is_failed]) * sum(1 / s for s in job.audio.speeds)
    if np.isnan(total):
        return count, None, None
    recipe = build_recipe(job.features, job.audio.sample_rate)
    grid = Grid.for_dims(recipe.dims, job.store.dtype)
    frames = recipe.framing.count(round(total * recipe.sample_rate / max(count, 1)))
    rows = (frames + grid.lead_rows) * count
    texts = len(clips.ids.data) + sum(listing.column_bytes.values())
    per_clip = texts / len(clips) + len(files.paths.data) / len(files) + _INDEX_BYTES_PER_CLIP
    return count, total / 3600, round(rows * grid.row_bytes + count * per_clip)


def _check(job: Job, flags: Flags, listing: Listing) -> tuple[list[str], Update | None]:
    """Why the job would be refused, and what it would do to a finished store."""
    reasons, update = [], None

    @contextmanager
    def noting_refusal() -> Iterator[None]:
        try:
            yield
        except JobError as error:
            reasons.append(str(error))

    with noting_refusal():
        holdings = examine(job, flags, listing.clips, check_names(job, listing.clips))
        update = holdings.update if holdings.found is Found.FINISHED else None
    with noting_refusal():
        check_device(job, check_cluster(job, has_client=False))
    return reasons, update


def _shares(counts: Counter[str] | Counter[int], form: str) -> str:
    total = counts.total()
    parts = [f"{form.format(kind)} ({count / total:.1%})" for kind, count in counts.most_common()]
    return ", ".join(parts).replace(".0%", "%") or "unknown"
