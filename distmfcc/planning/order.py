"""Checks a job against the world, writing nothing, and settles how it will run."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from distmfcc.basics.packed import Packed
from distmfcc.basics.wording import plural
from distmfcc.engines.gpu.detect import choose_device, find_driver, likely_device
from distmfcc.errors import JobError
from distmfcc.job import Job
from distmfcc.planning.growth import Update
from distmfcc.planning.guards import Flags
from distmfcc.planning.holdings import check_output, examine
from distmfcc.planning.tasks import costs
from distmfcc.report import Changes, Report
from distmfcc.sources.clips import Clips, Files
from distmfcc.sources.entries import ReadOptions
from distmfcc.sources.listing import Listing, OnProgress, list_clips
from distmfcc.sources.naming import find_speakers, refuse_taken_ids
from distmfcc.store import layout
from distmfcc.store.contents import read_attributes
from distmfcc.store.destination import Found, refusing
from distmfcc.store.index import Index

SMALL_JOB_BYTES = 4 << 30
"""Below this, about 65 hours of FLAC, starting a cluster costs more than it saves."""

_GPU_LEAD = 4  # one GPU is through 16 GiB by the time that a cluster is up
_LIKELY_FILE_BYTES = {"cpu": 64 << 10, "gpu": 256 << 10}


@dataclass(frozen=True)
class Order:
    """A job that has been accepted."""

    job: Job
    listing: Listing
    files: Files
    """Those to compute: all that are listed, unless a finished store has some of their entries."""
    speakers: Packed | None
    """Of all listed entries."""
    submitted_at: float
    found: Found
    attributes: layout.Json | None
    """These two are of the output, when the job was accepted."""
    update: Update
    is_finished: bool
    """There is nothing to write."""
    in_process: bool
    device: str
    """`auto` only on a joined cluster, whose workers settle it."""
    unused_gpu: str | None
    """Why a GPU that is present goes unused."""

    def check_output_is_as_found(self) -> None:
        """Another job may have used it since this one was accepted. This one may have begun it."""
        with refusing(self.job.output):
            now = read_attributes(self.job.output)
        locations = self.update.inputs[self.update.own_input].locations
        begun = {"options": self.job.stored_options(), "input": locations}
        is_begun = self.found is not Found.FINISHED and begun.items() <= (now or {}).items()
        if now != self.attributes and not is_begun:
            raise JobError(
                f"output: another job has just changed {self.job.output}. Run this again."
            )

    def report(self, index: Index | None = None, changes: Changes | None = None) -> Report:
        """On the store with this index, or else as it was found."""
        if index is None:
            index, changes = self.update.earlier, self.update.changes(np.empty(0, np.int64))
        is_same_clips = changes is not None and not changes.counts()
        texts = index.texts().get("text", Packed.of([]))
        own, failures = self.update.own_input, index.failures.items()
        return Report(
            output=self.job.output,
            clips=len(index),
            hours=int(index.clips["samples"].sum()) / self.job.audio.sample_rate / 3600,
            without_frames=int(np.count_nonzero(index.clips["length"] == 0)),
            without_text=int(np.count_nonzero(np.diff(texts.offsets) == 1)),
            failures={clip_id: each.reason for clip_id, each in failures if each.input == own},
            allow_failures=self.job.allow_failures,
            passed_over=self.listing.passed_over,
            unread_manifest=self.listing.unread_manifest,
            seconds=time.time() - self.submitted_at,
            changes=changes,
            is_relabelled=is_same_clips and _labels(index) != _labels(self.update.earlier),
        )


def _labels(index: Index) -> dict[str, bytes]:
    return {name: values.data for name, values in index.texts().items()}


def accept(
    job: Job,
    has_client: bool,
    on_large: Callable[[str], None],
    flags: Flags = Flags(),  # noqa: B008
    say: Callable[[str], None] = lambda text: None,
) -> Order:
    """`on_large` gets the device as soon as the listing shows that the job needs a cluster.

    That is a guess, so that the cluster need not wait for the driver. The order has the truth.
    """
    submitted_at = time.time()
    cluster = job.cluster
    joins = check_cluster(job, has_client)
    likely = "cpu" if joins else likely_device(cluster.device)
    if likely == "cpu":
        check_device(job, joins)  # before a listing that may take minutes
    is_known_large = has_cluster = False

    def on_progress(entries: int, size: int) -> None:
        nonlocal is_known_large, has_cluster
        if not (is_known_large or _is_small(entries * _LIKELY_FILE_BYTES[likely] + size, likely)):
            is_known_large = True
            if has_cluster := check_output(job, flags)[0] is not Found.FINISHED:
                on_large(cluster.device if joins else likely)
            _settle_device(job, joins, in_process=not has_cluster)

    listing = list_input(job, on_progress)
    clips, speakers = listing.clips, check_names(job, listing.clips)
    holdings = examine(job, flags, clips, speakers, say)
    files = clips.files.with_only(np.flatnonzero(holdings.update.is_due[clips.positions]))

    in_process, device, unused_gpu = True, "cpu", None
    if len(files):
        device, unused_gpu = _settle_device(job, joins, in_process=True)
        wants_cluster = has_cluster or joins or cluster.workers or cluster.dashboard
        if wants_cluster or not _is_small(int(costs(files).sum()), device):
            in_process, (device, unused_gpu) = False, _settle_device(job, joins, in_process=False)
    return Order(
        job=job,
        listing=listing,
        files=files,
        speakers=speakers,
        submitted_at=submitted_at,
        found=holdings.found,
        attributes=holdings.attributes,
        update=holdings.update,
        is_finished=holdings.has_nothing_to_do,
        in_process=in_process,
        device=device,
        unused_gpu=unused_gpu,
    )


def list_input(job: Job, on_progress: OnProgress, keeps_columns: bool = True) -> Listing:
    root = str(job.audio_root) if job.audio_root else None
    options = ReadOptions(job.ids, job.columns, root, job.allow_commands, job.audio.sample_rate)
    inputs = list(map(str, job.input))
    return list_clips(inputs, job.format, options, str(job.output), on_progress, keeps_columns)


def check_names(job: Job, clips: Clips) -> Packed | None:
    """Returns the speakers, if there are any."""
    refuse_taken_ids(clips, job.audio)
    if job.speaker_pattern:
        return find_speakers(clips.ids, job.speaker_pattern)
    speakers = clips.columns.get("speaker")
    lengths = np.ones(1, np.int64) if speakers is None else np.diff(speakers.offsets)
    if job.features.cmvn_scope == "speaker" and lengths.min() == 1:
        raise JobError(
            f"features.cmvn_scope: the clip {clips.ids[int(lengths.argmin())].decode()!r} has no "
            "speaker. Give each one in a manifest, or add a `speaker_pattern` that finds them in "
            "the ids, such as '^[^/]+' for the first folder."
        )
    return speakers


def _is_small(cost: int, device: str) -> bool:
    return cost < SMALL_JOB_BYTES * (_GPU_LEAD if device == "gpu" else 1)


def _settle_device(job: Job, joins: bool, in_process: bool) -> tuple[str, str | None]:
    cluster = job.cluster
    if joins:
        return cluster.device, None
    device, unused_gpu = choose_device(cluster.device, for_cluster=not in_process)
    if device == "gpu" and (cluster.workers or 0) > len(find_driver().gpus):
        raise JobError(
            f"cluster.workers: {cluster.workers} workers need a GPU each, but this machine shows "
            f"{plural(len(find_driver().gpus), 'GPU')}. Lower it, or set cluster.device to cpu."
        )
    return device, unused_gpu


def check_cluster(job: Job, has_client: bool) -> bool:
    """Returns whether the job joins a running one."""
    joins = has_client or job.cluster.scheduler is not None
    if has_client and job.cluster.scheduler:
        raise JobError("cluster.scheduler: a client was passed as well. Give only one of them.")
    for option in ("workers", "dashboard"):
        if joins and getattr(job.cluster, option):
            raise JobError(
                f"cluster.{option}: this is for a cluster that the job starts, but it joins a "
                "running one. Leave it out."
            )
    return joins


def check_device(job: Job, joins: bool) -> None:
    if job.cluster.device == "gpu" and not joins:
        choose_device("gpu")
