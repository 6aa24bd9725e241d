"""Checks a job against the world, writing nothing, and settles how it will run."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass

from distmfcc.engines.gpu.detect import choose_device, find_driver
from distmfcc.errors import JobError
from distmfcc.job import Job
from distmfcc.plan import FILE_COST_BYTES, costs
from distmfcc.report import Report, plural
from distmfcc.sources.listing import Listing, list_clips
from distmfcc.store.destination import Found, inspect_output, locked
from distmfcc.store.reader import Store

SMALL_JOB_BYTES = 256 << 20
"""Below this, about four hours of FLAC, starting a cluster costs more than it saves."""


@dataclass(frozen=True)
class Order:
    """A job that has been accepted."""

    job: Job
    listing: Listing
    fingerprint: str
    submitted_at: float
    found: Found
    """At the output."""
    in_process: bool
    device: str
    """`auto` only on a joined cluster, whose workers settle it."""
    unused_gpu: str | None
    """Why a GPU that is present goes unused."""

    @property
    def is_finished(self) -> bool:
        return self.found is Found.FINISHED

    def report(self) -> Report:
        """On the finished store, as a reader sees it."""
        store = Store(self.job.output)
        return Report(
            output=store.path,
            clips=len(store),
            hours=float(store.durations.sum()) / 3600,
            failures=dict(store.failures),
            allow_failures=self.job.allow_failures,
            passed_over=self.listing.passed_over,
            seconds=time.time() - self.submitted_at,
        )


def accept(job: Job, has_client: bool, on_large: Callable[[str], None]) -> Order:
    """`on_large` gets the device as soon as the listing shows that the job needs a cluster."""
    submitted_at = time.time()
    cluster = job.cluster
    joins = has_client or cluster.scheduler is not None
    _check_cluster_options(job, has_client, joins)
    if cluster.device == "gpu" and not joins:
        choose_device("gpu")  # refuse before a listing that may take minutes

    is_known_large = False

    def on_progress(clips: int) -> None:
        nonlocal is_known_large
        if clips * FILE_COST_BYTES >= SMALL_JOB_BYTES and not is_known_large:
            is_known_large = True
            if _check_output(job, fingerprint=None) is not Found.FINISHED:
                on_large(_settle_device(job, joins, in_process=False)[0])

    listing = list_clips(job.input, job.ids, job.output, on_progress)
    fingerprint = listing.clips.fingerprint()
    found = _check_output(job, fingerprint)

    is_small = costs(listing.clips.files).sum() < SMALL_JOB_BYTES
    in_process = bool(is_small) and not (joins or cluster.workers or cluster.dashboard)
    device, unused_gpu = _settle_device(job, joins, in_process)
    return Order(job, listing, fingerprint, submitted_at, found, in_process, device, unused_gpu)


def _check_output(job: Job, fingerprint: str | None) -> Found:
    found = inspect_output(job.output, job.stored_options(), fingerprint)
    if found is not Found.FINISHED and os.path.isdir(job.output):
        with locked(job.output):
            pass
    return found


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


def _check_cluster_options(job: Job, has_client: bool, joins: bool) -> None:
    if has_client and job.cluster.scheduler:
        raise JobError("cluster.scheduler: a client was passed as well. Give only one of them.")
    for option in ("workers", "dashboard"):
        if joins and getattr(job.cluster, option):
            raise JobError(
                f"cluster.{option}: this is for a cluster that the job starts, but it joins a "
                "running one. Leave it out."
            )
